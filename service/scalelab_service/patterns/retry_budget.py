"""A budget for extra calls: each request earns a fraction of one, and each retry or hedge spends a whole one.

"Retry twice" triples the load just when a dependency is struggling, and can keep it down after the cause has gone.
A budget caps the extra load at `share`, whatever happens, and still retries the occasional failure.
"""


class RetryBudget:
    def __init__(self, share: float, reserve: float = 10) -> None:
        """The reserve is the most that can be saved up. The usual 100 is seconds of work for a 10-connection pool."""
        self._share = share
        self._reserve = self._tokens = reserve

    def earn(self) -> None:
        self._tokens = min(self._reserve, self._tokens + self._share)

    def spend(self) -> bool:
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
