import pytest

from gds.core.cancellation import Cancellation
from gds.core.limits.quotas import UserQuotas
from gds.core.settings import Limits
from gds.errors import SiteBusy


def places(is_open=False, **limits):
    return UserQuotas(Limits(**limits), lambda: is_open).semaphore("running_requests")


def test_users_are_served_in_turn_however_many_each_has_queued():
    queue = places(running_requests=1)
    tickets = [queue.queue(user) for user in "aaaabbc"]
    served = ""
    for _ in tickets:
        (running,) = [it for it in tickets if it.is_granted]
        served += running.user
        running.release()
    assert served == "aabcaba"


def test_a_free_place_goes_to_the_user_who_holds_the_fewest():
    queue = places(running_requests=3, user_requests=2)
    held = [queue.queue(user) for user in "abc"]
    second, newcomer = queue.queue("a"), queue.queue("d")
    held[2].release()
    assert (second.is_granted, newcomer.is_granted) == (False, True)


def test_small_tickets_do_not_starve_a_large_one():
    queue = places(running_requests=4)
    held = [queue.queue(user) for user in "abcd"]
    large, small = queue.queue("e", 2), queue.queue("f")
    held[0].release()
    assert (large.is_granted, small.is_granted) == (False, False)
    held[1].release()
    assert (large.is_granted, small.is_granted) == (True, False)


def test_a_ticket_that_gave_up_takes_no_place_later():
    queue = places(running_requests=1, queue_seconds=0.01)
    first = queue.queue("a")
    with pytest.raises(SiteBusy, match="queue_seconds"), queue.held("b", Cancellation()):
        pass
    first.release()
    first.release()
    assert [queue.queue(user).is_granted for user in "cd"] == [True, False]


@pytest.mark.parametrize(
    ("is_open", "limits", "share"),
    [
        (True, {}, 64),
        (True, {"running_requests": 500}, 500),
        (True, {"user_requests": 3}, 3),
        (False, {}, 32),
        (False, {"running_requests": 10}, 5),
        (False, {"running_requests": 1}, 1),
        (False, {"user_requests": 50}, 50),
        (False, {"user_requests": 500}, 63),
    ],
)
def test_only_an_open_site_lets_one_user_hold_every_place(is_open, limits, share):
    queue = places(is_open, **limits)
    assert sum(queue.queue(None).is_granted for _ in range(share + 5)) == share
