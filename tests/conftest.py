import re

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """`-k` matches substrings, so `issue_1` would select items 10 to 19. Ids have two digits."""
    config.option.keyword = re.sub(r"(?i)issue_(\d)\b", r"issue_0\1", config.option.keyword)
