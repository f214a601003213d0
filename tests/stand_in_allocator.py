"""An allocator for the tests of the command `allocator`. It takes the first devices that the oracle finds."""

import copy
import json
import sys

from dra_conformance.allocator.protocol import problem_of
from dra_conformance.checks.oracle.search import assignment
from dra_conformance.kube.builders.objects import on_nodes


def search(case):
    problem = problem_of(case, case["claims"])
    return problem, assignment(problem.claims, problem.others, problem.inventory, problem.nodes)


def answer(case):
    case = case | {"claims": copy.deepcopy(case["claims"])}
    problem, picks = search(case)
    if picks is None:
        return {"id": case["id"], "refusal": "no fit"}
    for request in (each for claim in case["claims"] for each in claim["spec"]["devices"].get("requests", [])):
        for choice in request.get("firstAvailable", []):  # The oracle's search has no preference of its own.
            request["firstAvailable"] = [choice]
            if (found := search(case))[1] is not None:
                problem, picks = found
                break
    own = [[each for each in picks if each.request.claim == claim.name] for claim in problem.claims]
    return {
        "id": case["id"],
        "allocations": [allocation(problem, *both) for both in zip(problem.claims, own, strict=True)],
    }


def allocation(problem, claim, picks):
    config = [
        each | {"source": "FromClass", "requests": [request.name]}
        for request in dict.fromkeys(pick.request for pick in picks)
        for each in problem.classes[request.body["deviceClassName"]].get("config", [])
    ]
    config += [each | {"source": "FromClaim"} for each in claim.spec.get("devices", {}).get("config", [])]
    places = [set(problem.nodes) if each.device.body.get("bindsToNode") else each.device.nodes for each in picks]
    places = [set(each) for each in places if each is not None]
    return {
        "devices": {"results": [result(number, each) for number, each in enumerate(picks)], "config": config},
        "nodeSelector": on_nodes(sorted(set.intersection(*places))) if places else None,
    }


def result(number, pick):
    driver, pool, device = pick.device.id
    share = pick.share is not None and {name: f"{amount:f}" for name, amount in pick.share.items()}
    return {
        "request": pick.request.name,
        "driver": driver,
        "pool": pool,
        "device": device,
        "adminAccess": pick.request.admin or None,
        "tolerations": pick.request.body.get("tolerations"),
        **({} if share is False else {"shareID": f"{pick.request.claim}-{number}", "consumedCapacity": share}),
    }


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
