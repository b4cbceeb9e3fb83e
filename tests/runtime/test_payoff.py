"""The rule for when compiling pays, against the best choice in hindsight."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.runtime.placement import payoff
from abreast.runtime.placement.payoff import Account


def cost_by_the_rule(price, savings):
    account = Account(price)
    for saving in savings:
        if account.repays(saving):
            return account.lost + price
        account.note_loss(saving)
    return account.lost


@given(st.integers(0, 1000), st.lists(st.integers(0, 300)))
def test_the_rule_costs_at_most_twice_the_best_choice(price, savings):
    assert cost_by_the_rule(price, savings) <= 2 * min(price, sum(savings))


def test_one_long_run_repays_at_once_and_a_purchase_for_good():
    account = Account()
    assert account.repays(payoff.COMPILE_SECONDS) and not account.repays(account.price / 2)
    account.note_purchase()
    assert account.repays()


@pytest.mark.parametrize("attempt", [1e-4, 0.1, 5.0])
def test_failed_attempts_grow_rare(attempt):
    account, attempts, runs, saving = Account(), 0, 100_000, 0.01
    for _ in range(runs):
        if account.repays(saving):
            account.note_failure(attempt, saving)
            attempts += 1
        account.note_loss(saving)
    assert 0 < attempts <= math.log2(runs) and attempts * attempt < runs * saving / 32
