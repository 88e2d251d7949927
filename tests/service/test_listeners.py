from types import SimpleNamespace

from service.listeners import Listeners


def test_a_client_that_never_reads_keeps_only_the_newest_steps():
    listeners, symbols = Listeners(), ["S"] * 500
    with listeners.join() as slow:
        for index in range(1000):
            listeners.tell(
                SimpleNamespace(forecast=SimpleNamespace(step=SimpleNamespace(index=index, symbols=symbols)))
            )
        assert [publication.forecast.step.index for publication in slow.backlog] == list(range(900, 1000))
    assert not listeners.all
