"""Charge the fee of each unpaid loan. If this dies, its loan is unlocked and the next worker takes it."""

import logging
import time

from django.core.management import BaseCommand
from django.db import transaction
from library import payments
from library.models import Loan

IDLE_S = 0.05


@transaction.atomic
def charge_one() -> bool:
    loan = Loan.objects.select_for_update(skip_locked=True).filter(paid=False).order_by("id").first()
    if loan:
        payments.charge(loan)
    return loan is not None


class Command(BaseCommand):
    def handle(self, **options: object) -> None:
        while True:
            try:
                if charge_one():
                    continue
            except OSError as error:
                logging.warning("Will try again: %s", error)
            time.sleep(IDLE_S)
