"""Slowing down the guessing of admin passwords."""

import math
from datetime import timedelta
from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from tpipe_site.tallies import Allowance, address_of

WINDOW = timedelta(minutes=5)
FAILURES_FOR_ONE_USER = 10
FAILURES_FOR_ALL_USERS = 100


class ThrottledBackend(ModelBackend):
    """Counts by address, so that a stranger's guesses elsewhere cannot lock a user out."""

    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **kwargs: Any
    ) -> Any:
        allowances = []
        if request is not None:
            address = address_of(request)
            allowances = [
                Allowance(FAILURES_FOR_ALL_USERS, WINDOW, "logins", address),
                Allowance(FAILURES_FOR_ONE_USER, WINDOW, "logins", address, username),
            ]
        # Counted before the password is tried, so that guesses sent together cannot all get through.
        for allowance in allowances:
            if (wait := allowance.spend()) is not None:
                # The login form shows this as its error.
                raise ValidationError(f"Too many failed logins. Try again in {math.ceil(wait)} seconds.")
        user = super().authenticate(request, username, password, **kwargs)
        for allowance in allowances if user else ():
            allowance.refund()
        return user
