"""The client of the payment API."""

import http.client
import json
import uuid
from contextlib import closing
from urllib.parse import urlsplit

from django.conf import settings

from library.models import Loan

FEE_CENTS = 150
TIMEOUT_S = 5


def charge(loan: Loan) -> None:
    """Raises OSError unless the loan is now paid."""
    # The API charges once for each key. With a new key each time, a second try is a second charge.
    key = loan.reference if settings.IDEMPOTENCY_KEYS else uuid.uuid4().hex
    body = json.dumps({"reference": loan.reference, "cents": FEE_CENTS})
    with closing(http.client.HTTPConnection(urlsplit(settings.PAYMENTS_URL).netloc, timeout=TIMEOUT_S)) as connection:
        connection.request("POST", "/charges", body, {"Idempotency-Key": key})
        if (status := connection.getresponse().status) != 201:
            raise ConnectionError(f"the payment API answered {status}")
    loan.paid = True
    loan.save(update_fields=["paid"])
