import asyncio

from tackroom.fleet.slots import PoolSlots


async def fill(slots, *, for_takeover):
    """Use every slot that is given."""
    used = []
    while True:
        reserving = asyncio.create_task(slots.reserve(for_takeover=for_takeover))
        await asyncio.sleep(0)
        if reserving.cancel():
            return used
        slots.use(reserving.result())
        used.append(reserving.result())


async def test_takeovers_go_up_to_twice_the_concurrency_and_nothing_starts_until_it_is_below_that_again():
    slots = PoolSlots(3)
    started = await fill(slots, for_takeover=False)
    taken_over = await fill(slots, for_takeover=True)
    assert (len(started), len(taken_over)) == (3, 3)
    for permit in started:
        slots.release(permit)
    assert await fill(slots, for_takeover=False) == []
    slots.release(taken_over[0])
    assert len(await fill(slots, for_takeover=False)) == 1
    assert len(await fill(slots, for_takeover=True)) == 3


async def test_an_open_poll_for_takeovers_leaves_the_starts_their_room():
    slots = PoolSlots(1)
    await slots.reserve(for_takeover=True)
    assert await fill(slots, for_takeover=True) == []
    assert len(await fill(slots, for_takeover=False)) == 1


async def test_a_run_that_outlives_its_activity_keeps_its_slot_until_it_ends():
    slots = PoolSlots(1)
    ended = asyncio.Event()
    slots.detach(asyncio.create_task(ended.wait()))
    assert await fill(slots, for_takeover=False) == []
    ended.set()
    assert await slots.reserve(for_takeover=False)
