import threading

from stockade.gateway.workers import Workers
from support import system


def test_no_job_waits_for_another_and_idle_threads_end():
    workers, before, threads = Workers(), set(threading.enumerate()), set()
    for size in (5, 20, 3):
        everyone = threading.Barrier(size + 1)

        def job(everyone=everyone):
            threads.add(threading.current_thread())
            everyone.wait(30)

        for _ in range(size):
            workers.start(job)
        everyone.wait(30)
    assert len(threads - before) >= 20
    system.until(lambda: not any(each.is_alive() for each in threads))
