"""Combines concurrent requests into batches, because an ad takes far less time in a batch than alone."""

import asyncio
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from hetmatch_tf.query import Principal, Query
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.model import ModelGetter, QueryResult, ServingModel


class _QueuedRequest(NamedTuple):
    """A request, or one slice of a request that costs more than a batch."""

    model: ServingModel
    queries: Sequence[Query]
    cost: int
    future: asyncio.Future[list[QueryResult]]
    task: Callable[[ServingModel], bytes] | None = None  # It replaces `queries`, and is a batch by itself.


class RequestBatcher:
    """Runs the model on one worker thread, one batch at a time.

    There is no batching delay. If the model is idle, a request starts immediately. Otherwise it joins the
    next batch, with the other requests that arrived during the current one.

    Each caller has a queue with its own limit, and the queues are served round-robin, one batch each. A
    request therefore waits for at most one batch of each other caller.
    """

    def __init__(self, get_model: ModelGetter, metrics: ServerMetrics) -> None:
        """Creates a batcher with an empty queue.

        Args:
            get_model: Returns the model that is currently served.
            metrics: Records the batch sizes and the queue length.
        """
        self._get_model = get_model
        self._metrics = metrics
        self._queues: dict[Principal, deque[_QueuedRequest]] = {}  # In the order of service.
        self._queued_costs: Counter[Principal] = Counter()
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="model")
        self._drain_task: asyncio.Task[None] | None = None
        metrics.queued_cost.set_function(self._queued_costs.total)

    async def submit_queries(self, queries: Sequence[Query], principal: Principal) -> list[QueryResult]:
        """Queues the queries of one request and waits for their results.

        Args:
            queries: The queries. One model version processes them all.
            principal: The caller.

        Returns:
            One result for each query, in order.

        Raises:
            HTTPException: 503 if the caller's queue has reached `limits.MAX_QUEUED_COST`.
        """
        self._validate_queue_length(principal)
        model = self._get_model()
        loop = asyncio.get_running_loop()
        futures = []
        for query_slice, cost in _split_queries(queries, model.metadata.top_k):
            request = _QueuedRequest(model, query_slice, cost, loop.create_future())
            self._enqueue_request(request, principal)
            futures.append(request.future)
        return list(itertools.chain.from_iterable(await asyncio.gather(*futures)))

    async def submit_task(
        self, task: Callable[[ServingModel], bytes], cost: int, principal: Principal
    ) -> QueryResult:
        """Queues other work for the model, under the same limit as `submit_queries`.

        Args:
            task: Takes the served model, and returns a serialized response. It runs on the worker thread.
            cost: What it adds to the caller's queue.
            principal: The caller.

        Returns:
            The result of `task`. An exception that it raises propagates.

        Raises:
            HTTPException: 503 if the caller's queue has reached `limits.MAX_QUEUED_COST`.
        """
        self._validate_queue_length(principal)
        request = _QueuedRequest(
            self._get_model(), (), cost, asyncio.get_running_loop().create_future(), task
        )
        self._enqueue_request(request, principal)
        (response,) = await request.future
        return response

    def _validate_queue_length(self, principal: Principal) -> None:
        if self._queued_costs[principal] >= limits.MAX_QUEUED_COST:
            raise limits.create_overload_error()

    def _enqueue_request(self, request: _QueuedRequest, principal: Principal) -> None:
        self._queues.setdefault(principal, deque()).append(request)
        self._queued_costs[principal] += request.cost
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queues())

    async def _drain_queues(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queues:
            principal = next(iter(self._queues))
            batch = self._dequeue_batch(principal)
            results = await loop.run_in_executor(self._executor, self._process_batch, batch, principal)
            # The queue moves to the end only now, behind the callers that arrived during its batch.
            if queue := self._queues.pop(principal):
                self._queues[principal] = queue
            for request, result in zip(batch, results, strict=True):
                if request.future.cancelled():
                    continue
                if isinstance(result, Exception):
                    request.future.set_exception(result)
                else:
                    request.future.set_result(result)

    def _dequeue_batch(self, principal: Principal) -> list[_QueuedRequest]:
        queue = self._queues[principal]
        model = queue[0].model
        batch: list[_QueuedRequest] = []
        batch_cost = 0
        while queue and queue[0].model is model and batch_cost < limits.TARGET_BATCH_COST:
            if batch and (batch[0].task or queue[0].task):
                break
            request = queue.popleft()
            batch.append(request)
            batch_cost += request.cost
        self._queued_costs[principal] -= batch_cost
        return batch

    def _process_batch(
        self, batch: Sequence[_QueuedRequest], principal: Principal
    ) -> Sequence[list[QueryResult] | Exception]:
        """Returns each request's results, or the exception that it caused. Runs on the worker thread."""
        queries = [query for request in batch for query in request.queries]
        try:
            if task := batch[0].task:
                return [[task(batch[0].model)]]
            results = iter(batch[0].model.process_queries(queries, principal))
        except Exception as error:
            if len(batch) == 1:
                return [error]
            # Retry each request separately, so that only the one that caused the error fails.
            return [self._process_batch([request], principal)[0] for request in batch]
        self._metrics.batch_size.observe(len(queries))
        return [list(itertools.islice(results, len(request.queries))) for request in batch]


def _split_queries(queries: Sequence[Query], default_top_k: int) -> Iterator[tuple[list[Query], int]]:
    """Yields consecutive slices and their costs. A slice ends when it reaches `limits.TARGET_BATCH_COST`."""
    query_slice: list[Query] = []
    cost = 0
    for query in queries:
        query_slice.append(query)
        cost += _compute_query_cost(query, default_top_k)
        if cost >= limits.TARGET_BATCH_COST:
            yield query_slice, cost
            query_slice, cost = [], 0
    if query_slice:
        yield query_slice, cost


def _compute_query_cost(query: Query, default_top_k: int) -> int:
    if not query.keywords:
        exclusion_cost = len(query.exclude_keywords) // limits.EXCLUDED_KEYWORDS_PER_COST_UNIT
        return math.ceil((query.top_k or default_top_k) / limits.KEYWORDS_PER_COST_UNIT) + exclusion_cost
    character_count = sum(map(len, query.keywords))
    encoding_cost = character_count // limits.ENCODED_CHARACTERS_PER_COST_UNIT
    return math.ceil(len(query.keywords) / limits.KEYWORDS_PER_COST_UNIT) + encoding_cost
