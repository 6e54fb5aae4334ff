"""Compute Engine instances, in the project's default network."""

import asyncio
from collections.abc import Sequence
from typing import Any

import google.auth
from dask_cloudprovider.gcp.instances import GCPInstance
from dask_cloudprovider.gcp.utils import build_request
from googleapiclient.discovery import build

from liftbench.core.errors import LiftbenchError, UsageError
from liftbench.features.cluster.clouds.cloud import Machines, Resource

_SCOPES = "https://www.googleapis.com/auth/"
_GCLOUD_NAMES = {
    "compute-rw": "compute",
    "compute-ro": "compute.readonly",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
    "storage-full": "devstorage.full_control",
    "logging-write": "logging.write",
    "monitoring-write": "monitoring.write",
}
_INSTANCE, _FIREWALL = "GCE instance", "GCE firewall rule"


class Gcp(Machines):
    @property
    def _size(self) -> str:
        return self.size("machine_type", "n2-standard-{}", (2, 4, 8, 16, 32, 48, 64, 80, 96, 128))

    @property
    def _project(self) -> dict[str, str]:
        return {"project": self.options["project_id"]}

    @property
    def _zone(self) -> dict[str, str]:
        return {**self._project, "zone": self.options["zone"]}

    def plan(self) -> list[str]:
        machines = self.describe_machines(self._size, self.options["zone"])
        return [machines, f"two firewall rules: among the machines, and {self.describe_opening()}"]

    async def sign_in(self) -> dict[str, Any]:
        options = self.options
        credentials, usual = google.auth.default([f"{_SCOPES}cloud-platform"])
        options["project_id"] = options["project_id"] or usual
        if not options["project_id"]:
            raise UsageError("the credentials name no project; give project_id")
        self.compute = build(
            "compute",
            "v1",
            credentials=credentials,
            requestBuilder=build_request(credentials),
            client_options={"api_endpoint": options["endpoint"]},
        )
        await self.find()
        return {name: options[name] for name in ("project_id", "zone", "endpoint")}

    async def _finish(self, operation: Any) -> None:
        while operation["status"] != "DONE":
            api, place = self.compute.globalOperations(), self._project
            if "zone" in operation:
                api, place = self.compute.zoneOperations(), self._zone
            operation = await self._do(api.wait(**place, operation=operation["name"]))
        if errors := operation.get("error", {}).get("errors"):
            raise LiftbenchError(errors[0]["message"])

    async def _do(self, request: Any) -> Any:
        return await asyncio.to_thread(request.execute, num_retries=3)

    async def create_network(self) -> None:
        ports = [str(port) for port in self.open_ports]
        rules: dict[str, dict[str, Any]] = {
            "client": {
                "sourceRanges": [self.options["allowed_cidr"]],
                "allowed": [{"IPProtocol": "tcp", "ports": ports}],
            },
            "workers": {"sourceTags": [self.name], "allowed": [{"IPProtocol": "tcp"}]},
        }
        for name, rule in rules.items():
            body = {"name": f"{self.name}-{name}", "targetTags": [self.name], **rule}
            request = self.compute.firewalls().insert(**self._project, body=body)
            await self._finish(await self._do(request))

    async def create_machine(self, name: str) -> tuple[str, str]:
        """Creates an instance, waits for it, and returns its private and its public address.

        The library's `create_vm` does not wait for the operation, so it misses a refusal.
        """
        options = self.options
        machine = GCPInstance(
            self,
            {"instance_labels": {}},
            zone=options["zone"],
            projectid=options["project_id"],
            machine_type=self._size,
            filesystem_size=options["disk_gb"],
            disk_type=options["disk_type"],
            on_host_maintenance="TERMINATE",
            source_image=f"projects/{options['image_project']}/global/images/family/{options['image_family']}",
            network="default",
            # The first machine has the scheduler, without which the run is over.
            preemptible=(options["preemptible"] or options["spot"]) and not self._must_last(name),
            instance_labels={**options["labels"], **self.get_tags()},
        )
        machine.name, machine.cloud_init = name, self.render_process_cloud_init(machine)
        body = {**machine.create_gcp_config(), "tags": {"items": [self.name]}}
        body["serviceAccounts"] = self._accounts()
        if machine.preemptible and options["spot"]:
            body["scheduling"] |= {"provisioningModel": "SPOT"}
        await self._finish(await self._do(self.compute.instances().insert(**self._zone, body=body)))
        return await machine.get_internal_ip(), await machine.get_external_ip()

    def _must_last(self, name: str) -> bool:
        return name == f"{self.name}-0" and self.options["machines"] > 1

    def _accounts(self) -> list[dict[str, Any]]:
        if not (account := self.options["service_account"]):
            return []
        names = [_GCLOUD_NAMES.get(x, x) for x in self.options["scopes"] or ["cloud-platform"]]
        return [{"email": account, "scopes": [x if "://" in x else _SCOPES + x for x in names]}]

    def _kinds(self) -> dict[str, tuple[Any, dict[str, str], str]]:
        return {
            _INSTANCE: (self.compute.instances(), self._zone, "instance"),
            _FIREWALL: (self.compute.firewalls(), self._project, "firewall"),
        }

    async def find(self) -> list[Resource]:
        found: list[Resource] = []
        for kind, (api, place, _) in self._kinds().items():
            request = api.list(**place)
            while request:
                page = await self._do(request)
                names = (item["name"] for item in page.get("items", ()))
                found += (Resource(kind, n) for n in names if n.startswith(f"{self.name}-"))
                request = api.list_next(request, page)
        return found

    async def delete(self, resources: Sequence[Resource]) -> None:
        kinds, operations = self._kinds(), []
        for each in resources:
            api, place, argument = kinds[each.kind]
            operations.append(await self._do(api.delete(**place, **{argument: each.name})))
        for operation in operations:
            await self._finish(operation)
