from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import SECURE, Regression, assert_same

import fedra

JOB = {"training": {"rounds": 4, "learning_rate": 0.02}}


def own_loop(invitation, client, home):
    kinds = []
    for task in fedra.connect(invitation, home=home, out=f"{home}-run"):
        kinds.append(task.kind)
        if task.kind != "final":
            task.reply(*getattr(client, task.kind)(task.weights, task.context))
    assert kinds[0] == "fit" and kinds.count("final") == 1
    return task.weights


@pytest.mark.parametrize("extra", [{}, SECURE])
def test_one_class_gives_the_same_model_simulated_and_deployed(federation, extra):
    address, invitations = federation
    options = {
        "initial": Regression.initial,
        "evaluate": lambda weights: {"first": weights["w"][0]},
        "on_round": lambda record: record["round"] == 3,
    }
    simulated = fedra.simulate(JOB | extra, Regression, clients=3, **options)
    with ThreadPoolExecutor() as pool:
        sites = [pool.submit(fedra.join, invitations[i], Regression(i), home=f"site{i}", out=f"run{i}") for i in (0, 1)]
        looping = pool.submit(own_loop, invitations[2], Regression(2), "site2")
        served = fedra.serve(JOB | extra, home="home", listen=address, out="run", **options)
    for weights in served.weights, sites[0].result().weights, looping.result():
        assert_same(weights, simulated.weights)
    assert served.summary["central_metrics"] == simulated.summary["central_metrics"] != {}
    assert served.summary["metrics"]["signs"].sum() == 63 and served.summary["rounds"] == 3
    assert sites[1].result().summary["own_test_examples"] == 21


def test_a_sites_exception_stays_at_the_site(federation):
    class Leaks:
        def fit(self, weights, context):
            raise ValueError("patient 1234")

    address, invitations = federation
    with ThreadPoolExecutor() as pool:
        sites = [pool.submit(fedra.join, text, Leaks(), home=f"site{i}") for i, text in enumerate(invitations)]
        with pytest.raises(fedra.Error, match="failed at the site") as failure:
            fedra.serve(JOB, initial=Regression.initial, home="home", listen=address)
    assert "1234" not in str(failure.value)
    assert isinstance(sites[0].exception().__cause__, ValueError) and "client-0 raised" in str(sites[0].exception())


def test_leaving_the_loop_leaves_the_run(federation):
    address, invitations = federation
    job = JOB | {"federation": {"round_timeout": "2s"}}

    def leave():
        for task in fedra.connect(invitations[2], home="site2"):
            with pytest.raises(fedra.Error, match="must return"):
                task.reply(task.weights)
            return task.kind

    with ThreadPoolExecutor() as pool:
        sites = [pool.submit(fedra.join, invitations[i], Regression(i), home=f"site{i}") for i in (0, 1)]
        leaving = pool.submit(leave)
        run = fedra.serve(job, initial=Regression.initial, home="home", listen=address)
    assert leaving.result() == "fit" and run.summary["missed"] == {"client-2": [[1, 4]]}
    assert_same(sites[0].result().weights, run.weights)
