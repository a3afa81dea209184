"""With --ort-explore, this takes the place of the other tests."""


def test_search_finds_nothing_new(search):
    search()
