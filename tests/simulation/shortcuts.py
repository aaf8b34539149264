"""The only things that a history replaces in the package: its randomness, and work that it would repeat."""

import logging
import os
from contextlib import contextmanager
from functools import cache

from tickseal.journal import keys, versions
from tickseal.program.compiled import Program

_programs = {}
_sign, _verify = keys.Signer.sign, keys.PublicKeys.verify
_keypair = cache(keys.crypto_sign_seed_keypair)


@contextmanager
def replaced(owner, name, value):
    old = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old)


def _program(sealed, seal, converts_integers):
    if seal not in _programs:
        _programs[seal] = Program(sealed, seal, converts_integers)
    return _programs[seal]


@contextmanager
def shortcuts(rng):
    """A signature that was made or checked in this history is not checked again. Any other is."""
    good = set()

    def sign(signer, data):
        signature = _sign(signer, data)
        good.add((signer.name, signer.name.partition("/")[0], data, signature))
        return signature

    def verify(public, *claim):
        if claim not in good:
            _verify(public, *claim)
            good.add(claim)

    with (
        replaced(os, "urandom", rng.randbytes),
        replaced(keys.Signer, "sign", sign),
        replaced(keys.PublicKeys, "verify", verify),
        replaced(keys, "crypto_sign_seed_keypair", _keypair),
        replaced(versions, "Program", _program),
        replaced(logging.getLogger("tickseal.wakeups"), "disabled", True),
    ):
        yield
