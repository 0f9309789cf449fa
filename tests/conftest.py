import re


def pytest_configure(config):
    """`-k` matches substrings, so `issue_1` would select items 10 to 19. Ids have two digits."""
    config.option.keyword = re.sub(r"(?i)issue_(\d)\b", r"issue_0\1", config.option.keyword)
