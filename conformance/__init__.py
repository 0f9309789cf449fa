"""The harness. One check runs through its folders in this order:

    cases, explorer → forms (the expected result) → engines → judge → diagnosis → reports

`runner.py` leads it through them. `catalogue/` holds the operations that come with it.
"""
