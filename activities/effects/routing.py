"""Effects on a pool's router. All but starting a gate are confirmed live first."""

from collections.abc import Awaitable, Callable, Sequence

from poolkeeper.activities.batch import BatchContext
from poolkeeper.activities.cache.collection import Expectation
from poolkeeper.activities.cache.routing import RoutingRequest
from poolkeeper.activities.registries.router import Router, RouterError
from poolkeeper.plan.result import S
from poolkeeper.plan.steps import DeleteVersion, LeaveRouter, ProbeVersion, Route, StartGate


async def set_routing(turn: BatchContext) -> None:
    steps = await turn.confirmed(Route)
    done = await _each(turn, steps, lambda r, s: r.route(s.seen, s.version, s.percent))
    await turn.tell("Routed", "Routing changed", [_describe(step) for step in done])


async def start_gates(turn: BatchContext) -> None:
    done = await _each(turn, await turn.planned(StartGate), lambda router, s: router.start_gate(s))
    await turn.tell("GateStarted", "Started", [step.workflow_id for step in done])


async def probe_version(turn: BatchContext) -> None:
    await _each(turn, await turn.confirmed(ProbeVersion), lambda r, s: r.register(s.version))


async def delete_versions(turn: BatchContext) -> None:
    async def delete(router: Router, step: DeleteVersion) -> None:
        try:
            await router.delete_version(step.version, forced=step.forced)
        except RouterError as error:
            # Routine for some minutes: the server still remembers the version's pollers.
            await turn.show_failure(step.deletion_failure_key, error)
            raise RouterError("Overtaken", str(error)) from None

    done = await _each(turn, await turn.confirmed(DeleteVersion), delete)
    await turn.tell("VersionDeleted", "Deleted in Temporal", [step.version for step in done])
    forced = [step.version for step in done if step.forced]
    await turn.tell("DrainTimedOut", "Not drained at drain.timeout", forced, warning=True)


async def leave_router(turn: BatchContext) -> None:
    steps = await turn.confirmed(LeaveRouter)
    await _each(turn, steps, lambda router, s: router.leave(s.seen, delete=s.delete))


async def _each(
    turn: BatchContext, steps: Sequence[S], effect: Callable[[Router, S], Awaitable[None]]
) -> list[S]:
    enquiry, routings = RoutingRequest.of(turn.view), turn.world.routings
    if not steps or not isinstance(enquiry, RoutingRequest):
        return []
    router = routings.router(enquiry)

    async def perform(step: S) -> Expectation:
        await effect(router, step)
        return lambda: True

    done = await turn.each(steps, perform)
    if done:  # A router has no watch to echo a write.
        await routings.live(turn.world.cached(turn.ref))
    return done


def _describe(step: Route) -> str:
    if step.percent is None:
        return f"{step.version or 'no version'} is current"
    return f"{step.version} gets {step.percent}%" if step.version else "the ramp has ended"
