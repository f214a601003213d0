"""Read what a claim's allocation gives to one driver, in any version of the API."""

import json
from dataclasses import dataclass

from dra_test_driver import Json


@dataclass(frozen=True)
class Grant:
    request: str
    pool: str
    device: str
    config: list[Json]
    """These parameters apply to this request, in the allocation's order, each with its source."""
    share_id: str | None = None
    admin_access: bool = False


def grants(claim: Json, driver: str) -> list[Grant]:
    if not (allocation := claim.get("status", {}).get("allocation")):
        raise LookupError(f"claim {claim['metadata']['name']} is not allocated")
    devices = allocation.get("devices") or _from_handles(allocation, driver)
    return [
        Grant(
            result["request"],
            result["pool"],
            result["device"],
            [
                {"source": entry["source"], "parameters": entry["opaque"]["parameters"]}
                for entry in devices.get("config", [])
                if entry["opaque"]["driver"] == driver and _applies(entry, result["request"])
            ],
            result.get("shareID"),
            bool(result.get("adminAccess")),
        )
        for result in devices.get("results", [])
        if result["driver"] == driver
    ]


def _applies(entry: Json, request: str) -> bool:
    """An entry that names no request is for all, and one that names a request is for its alternatives too."""
    return not entry.get("requests") or bool({request, request.partition("/")[0]} & set(entry["requests"]))


def _from_handles(allocation: Json, driver: str) -> Json:
    """Give v1alpha2's opaque and structured handles the shape that later versions have."""
    handle: Json = next((h for h in allocation.get("resourceHandles", []) if h["driverName"] == driver), {})
    if not (structured := handle.get("structuredData")):
        return dict(json.loads(handle.get("data", "{}")))
    results = [
        {
            "request": result["vendorRequestParameters"]["request"],
            "driver": driver,
            "pool": structured["nodeName"],
            "device": result["namedResources"]["name"],
        }
        for result in structured["results"]
    ]
    config = [
        {"source": source, **entry}
        for source, key in (("FromClass", "vendorClassParameters"), ("FromClaim", "vendorClaimParameters"))
        for entry in (structured.get(key) or {}).get("config", [])
    ]
    return {"results": results, "config": config}
