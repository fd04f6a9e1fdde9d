import pytest

from turnseal.gate.asking import pattern


@pytest.mark.parametrize(
    ("word", "asks", "does_not"),
    [
        ("add", "Add it, adds, added, adding", "address paddle addition"),
        ("share", "share, shares, shared, sharing", "shareholder shark"),
        ("reply", "reply, replies, replied, replying", "replica"),
        ("cancel", "cancelled, canceled, cancels", "cancellation"),
        ("set up", "set  up, setting up", "set upon"),
        ("reserv*", "reserve, Reservations", "preserve"),
        ("löschen", "Bitte LÖSCHEN", "auslöschen"),
        ("refund", "请refund订单", "refundable"),
        ("退款", "我要退款吧", "退货"),
    ],
)
def test_a_word_matches_whole_or_inflected(word, asks, does_not):
    assert all(map(pattern([word]).search, asks.split(", ")))
    assert not pattern([word]).search(does_not)
