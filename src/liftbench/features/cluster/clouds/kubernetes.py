"""A DaskCluster for dask-kubernetes's operator, reached through the API server.

The library's `KubeCluster` is not used, as it speaks to the scheduler without TLS.
"""

import asyncio
import shlex
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

import kr8s
from dask_kubernetes.operator import make_cluster_spec
from dask_kubernetes.operator._objects import DaskCluster
from kr8s.asyncio.objects import Namespace, Pod, Secret

from liftbench.core.errors import PreflightError
from liftbench.core.text import count
from liftbench.features.cluster.clouds import cloud

_KINDS: dict[str, Any] = {"DaskCluster": DaskCluster, "Secret": Secret}
_KEYS = "/etc/liftbench"
_SOCKET = "unix:///run/engine/docker.sock"
_PROGRAMS = (
    "{ command -v git && command -v npm; } >/dev/null || "
    "{ apt-get update -q && apt-get install -qy --no-install-recommends git nodejs npm; }"
)
_AWAIT_DOCKER = 'until [ -S "${DOCKER_HOST#unix://}" ]; do sleep 1; done'


class Kubernetes(cloud.Cloud):
    @property
    def _image(self) -> str:
        return self.options["image"] or f"python:{cloud.PYTHON}-slim"

    def plan(self) -> list[str]:
        options = self.options
        size = f"{options['cpu_request']} CPU and {options['memory_request']}"
        docker = ", each beside a privileged Docker engine" if options["enable_dind"] else ""
        return [
            f"a DaskCluster on {self._image}: a scheduler, and "
            f"{count(options['parallelism'], 'worker')} of {size}{docker}",
            "a Secret with its TLS key",
            f"the namespace {options['namespace']}, if it is missing; that one stays",
        ]

    async def sign_in(self) -> dict[str, Any]:
        namespace = self.options["namespace"]
        self._api = await kr8s.asyncio.api(context=self.options["context"], namespace=namespace)
        try:
            await self.find()
        except (kr8s.ServerError, ValueError) as error:
            advice = "Is dask-kubernetes's operator installed, and may you use it?"
            raise PreflightError(f"{error}. {advice}") from None
        context = self.options["context"] or self._api.auth.active_context
        return {"context": context or None, "namespace": namespace}

    async def create(self, security: Any) -> None:
        options, api = self.options, self._api
        namespace = await Namespace(options["namespace"], api=api)
        if not await namespace.exists():
            await namespace.create()
        metadata = {
            "name": self.name,
            "namespace": options["namespace"],
            "labels": {**options["labels"], "liftbench": self.name},
        }
        keys = {"cert.pem": security.tls_ca_file, "key.pem": security.tls_worker_key}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}
        await (await Secret(secret, api=api)).create()
        cluster = make_cluster_spec(self.name, n_workers=options["parallelism"])
        scheduler, worker = cluster["spec"]["scheduler"], cluster["spec"]["worker"]
        scheduler["spec"], worker["spec"] = self._scheduler(), self._worker()
        del scheduler["service"]["ports"][1:]  # The dashboard's port is removed.
        await (await DaskCluster({**cluster, "metadata": metadata}, api=api)).create()
        self.access = f" in the namespace {options['namespace']}"

    def _pod(self, role: str, before: list[str], *arguments: str) -> dict[str, Any]:
        options = self.options
        dask = shlex.join(["dask", *cloud.dask_command(role, _KEYS), *arguments])
        container = {
            "name": role,
            "image": self._image,
            "imagePullPolicy": options["image_pull_policy"],
            "command": ["sh", "-ec", "\n".join([*before, f"exec {dask}"])],
            "volumeMounts": [{"name": "keys", "mountPath": _KEYS, "readOnly": True}],
        }
        return {
            "containers": [container],
            "volumes": [{"name": "keys", "secret": {"secretName": self.name}}],
            "nodeSelector": options["node_selector"],
            "tolerations": options["tolerations"],
            "automountServiceAccountToken": False,
        }

    def _scheduler(self) -> dict[str, Any]:
        dask = [pin for pin in cloud.requirements() if pin.startswith(("dask", "distributed"))]
        pod = self._pod("scheduler", [_install(dask)])
        pod["containers"][0] |= {
            "ports": [{"name": "tcp-comm", "containerPort": cloud.PORT}],
            "readinessProbe": {"tcpSocket": {"port": cloud.PORT}},
        }
        return pod

    def _worker(self) -> dict[str, Any]:
        options, has_docker = self.options, self.options["enable_dind"]
        address = f"tls://{self.name}-scheduler.{options['namespace']}.svc:{cloud.PORT}"
        before = [_PROGRAMS, _install([*cloud.requirements(), "uv"]), *[_AWAIT_DOCKER] * has_docker]
        pod = self._pod("worker", before, address)
        resources = {
            "requests": {"cpu": options["cpu_request"], "memory": options["memory_request"]},
            "limits": {"cpu": options["cpu_limit"], "memory": options["memory_limit"]},
        }
        # Unless it is set, the operator sets it to a tcp:// address.
        env = [{"name": "DASK_SCHEDULER_ADDRESS", "value": address}]
        (worker := pod["containers"][0]).update(env=env)
        if not has_docker:
            worker["resources"] = resources
            return pod
        socket = {"name": "engine", "mountPath": "/run/engine"}
        env.append({"name": "DOCKER_HOST", "value": _SOCKET})
        worker["volumeMounts"].append(socket)
        pod["volumes"] += [{"name": "engine", "emptyDir": {}}, {"name": "images", "emptyDir": {}}]
        engine = {
            "name": "docker",
            "image": "docker:dind",
            "args": ["dockerd", f"--host={_SOCKET}"],  # The image's default is a TCP port too.
            "securityContext": {"privileged": True},
            "resources": resources,  # The trials run here.
            "volumeMounts": [socket, {"name": "images", "mountPath": "/var/lib/docker"}],
        }
        return {**pod, "containers": [worker, engine]}

    async def reach(self, stack: AsyncExitStack) -> str:
        deadline = time.monotonic() + self.options["wait_seconds"]
        labels = {"dask.org/cluster-name": self.name, "dask.org/component": "scheduler"}
        while time.monotonic() < deadline:
            async for pod in self._list(Pod, labels):
                if await pod.ready():
                    tunnel = pod.portforward(cloud.PORT, local_port="auto", address="127.0.0.1")
                    return f"tls://127.0.0.1:{await stack.enter_async_context(tunnel)}"
            await asyncio.sleep(1)
        raise PreflightError("its scheduler's pod is not ready; is the operator running?")

    def _list(self, kind: Any, labels: dict[str, str]) -> Any:
        return self._api.get(kind, namespace=self.options["namespace"], label_selector=labels)

    async def find(self) -> list[cloud.Resource]:
        return [
            cloud.Resource(kind, each.name)
            for kind in _KINDS
            async for each in self._list(_KINDS[kind], {"liftbench": self.name})
        ]

    async def delete(self, resources: Sequence[cloud.Resource]) -> None:
        """Deletes the resources. Kubernetes deletes a DaskCluster's pods and service with it."""
        for each in resources:
            namespace = self.options["namespace"]
            await (await _KINDS[each.kind](each.name, namespace, api=self._api)).delete()


def _install(pins: list[str]) -> str:
    return shlex.join(["python", "-m", "pip", "install", "-q", *pins])
