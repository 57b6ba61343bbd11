"""Models in JAX. What `build` returns may be a function, or any tree of weights."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlxbench.backends.jax_ops import list_ops
from rlxbench.backends.models.framework import (
    DEFAULT_LEARNING_RATE,
    FLOAT32,
    FLOAT64,
    LOSS_SCALE,
    Arguments,
    Call,
    Framework,
    Loss,
    Observation,
    Setting,
    Trainer,
    output_gradient,
    require_real_inputs,
)
from rlxbench.backends.models.instance import Instance, build
from rlxbench.backends.models.jax_flops import count_flops, products_by_type
from rlxbench.backends.models.results import held_by, tensors_in
from rlxbench.core.nudge import Nudge
from rlxbench.core.ops import Tensor
from rlxbench.core.policy import Policy


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray)


def _is_real(leaf: Any) -> bool:
    return _is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _cast(tree: Any, dtype: str) -> Any:
    return jax.tree.map(lambda leaf: jnp.array(leaf, dtype) if _is_real(leaf) else leaf, tree)


class _Static(NamedTuple):
    """All of a dictionary of trees but its arrays, which `jit` must be given apart."""

    names: tuple[str, ...]  # A tree would sort them, and a user's code may take its inputs by position.
    structure: Any
    leaves: tuple[Any, ...]  # None where an array belongs

    def with_arrays(self, arrays: list[Any]) -> dict[str, Any]:
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.leaves]
        return dict(zip(self.names, jax.tree.unflatten(self.structure, leaves), strict=True))


def _split(trees: Arguments) -> tuple[_Static, list[Any]]:
    leaves, structure = jax.tree.flatten(list(trees.values()))
    static = _Static(tuple(trees), structure, tuple(None if _is_array(leaf) else leaf for leaf in leaves))
    return static, [leaf for leaf in leaves if _is_array(leaf)]


class _PlainSgd:
    """The default optimizer, with the two methods of an Optax one."""

    def init(self, weights: Any) -> tuple[()]:
        return ()

    def update(self, gradients: Any, state: Any, weights: Any) -> tuple[Any, Any]:
        return jax.tree.map(lambda gradient: -DEFAULT_LEARNING_RATE * gradient, gradients), state


class JaxTrainer(Trainer):
    """Trains every real array in a tree, by one jitted step that reuses the memory of the weights and the state."""

    def __init__(self, tree: Any, optimizer: Any, loss: Loss, mixed_dtype: str | None) -> None:
        self._weights = jax.tree.map(lambda leaf: leaf if _is_real(leaf) else None, tree)
        self._rest = jax.tree.map(lambda leaf: None if _is_real(leaf) else leaf, tree)
        self._optimizer = _PlainSgd() if optimizer is None else optimizer
        self._state = self._optimizer.init(self._weights)
        self._loss = loss
        self._mixed_dtype = mixed_dtype
        self._jitted_step = jax.jit(self._step, static_argnums=0, donate_argnums=(2, 3))
        self._jitted_gradients = jax.jit(self._loss_and_gradients, static_argnums=0)
        self._jitted_loss = jax.jit(self._loss_of, static_argnums=0)

    def step(self, arguments: Arguments) -> Tensor:
        loss, self._weights, self._state = self._jitted_step(*_split(arguments), self._weights, self._state)
        return loss

    def step_with_gradients(self, arguments: Arguments) -> tuple[Tensor, Mapping[str, np.ndarray]]:
        _, gradients = self._jitted_gradients(*_split(arguments), self._weights)
        on_host = {name: np.array(x, np.promote_types(x.dtype, np.float32)) for name, x in _named(gradients).items()}
        return self.step(arguments), on_host

    def weights(self) -> Mapping[str, Tensor]:
        return _named(self._weights)

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = jax.tree.unflatten(jax.tree.structure(self._weights), map(jnp.array, weights.values()))

    def loss(self, arguments: Arguments) -> Tensor:
        return self._jitted_loss(*_split(arguments), self._weights)

    def trace(self, arguments: Arguments) -> Any:
        return self._jitted_step.trace(*_split(arguments), self._weights, self._state)

    def trace_gradients(self, arguments: Arguments) -> Any:
        return self._jitted_gradients.trace(*_split(arguments), self._weights)

    def _loss_of(self, static: _Static, arrays: list[Any], weights: Any) -> Tensor:
        if self._mixed_dtype:
            weights, arrays = _cast((weights, arrays), self._mixed_dtype)
        tree = jax.tree.map(lambda a, b: b if a is None else a, weights, self._rest, is_leaf=lambda leaf: leaf is None)
        return self._loss(tree, static.with_arrays(arrays))

    def _loss_and_gradients(self, static: _Static, arrays: list[Any], weights: Any) -> tuple[Tensor, Any]:
        if not self._mixed_dtype:
            return jax.value_and_grad(self._loss_of, 2)(static, arrays, weights)
        scaled = jax.value_and_grad(lambda w: self._loss_of(static, arrays, w).astype("float32") * LOSS_SCALE)(weights)
        return jax.tree.map(lambda x: x / LOSS_SCALE, scaled)

    def _step(self, static: _Static, arrays: list[Any], weights: Any, state: Any) -> tuple[Tensor, Any, Any]:
        loss, gradients = self._loss_and_gradients(static, arrays, weights)
        updates, state = self._optimizer.update(gradients, state, weights)
        return loss, jax.tree.map(lambda x, update: (x + update).astype(x.dtype), weights, updates), state


def _named(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in jax.tree.leaves_with_path(tree)}


class JaxFramework(Framework):
    def require(self, policy: Policy) -> None:
        if not (self.trains and policy is Policy.MIXED):
            super().require(policy)
        # An earlier cell that timed its first call may have kept its programs out of the cache on disk.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)

    def reference_settings(self) -> list[Setting]:
        return [FLOAT32] if self.backend.hardware == "tpu" else [FLOAT64, FLOAT32]

    def convert(self, code: Any, setting: Setting) -> Any:
        if setting.dtype is None:
            return jax.tree.map(lambda leaf: jnp.array(leaf) if _is_real(leaf) else leaf, code)
        real = {name: leaf.dtype.name for name, leaf in _named(code).items() if _is_real(leaf)}
        self.casts |= {name: dtype for name, dtype in real.items() if dtype != setting.dtype}
        return _cast(code, setting.dtype)

    def weights(self, code: Any) -> list[Tensor]:
        return list(filter(_is_array, jax.tree.leaves(code)))

    def nudged(self, code: Any, nudge: Nudge) -> Any:
        return jax.tree.map(lambda leaf: nudge.times(leaf, nudge.factors_like(leaf)) if _is_real(leaf) else leaf, code)

    def is_own_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def copy(self, array: Tensor) -> Tensor:
        return jax.device_put(array, may_alias=False)  # The array's own `copy` would compile.

    def is_as_copied(self, array: Tensor, copy: Tensor) -> bool:
        """An array cannot change, but a call that has `donate_argnums` uses it up."""
        return self.is_usable(array)

    def is_usable(self, array: Tensor) -> bool:
        return not array.is_deleted()

    def restored(self, array: Tensor, copy: Tensor) -> Tensor:
        return self.copy(copy)

    def with_gradients(self, call: Call, setting: Setting) -> Call:
        """Both passes are jitted together, as `vjp` would otherwise trace the code again in each call."""

        def forward(static: _Static, arrays: list[Any], own: int) -> tuple[list[Any], Callable[..., Any]]:
            """The first `own` arrays are the model's."""
            places = [place for place, array in enumerate(arrays) if place >= own and _is_real(array)]
            require_real_inputs(len(places))

            def of_inputs(*inputs: Any) -> list[Any]:
                given = dict(zip(places, inputs, strict=True))
                arguments = static.with_arrays([given.get(place, array) for place, array in enumerate(arrays)])
                return list(filter(_is_real, tensors_in(call(arguments.pop(""), arguments))))

            return jax.vjp(of_inputs, *(arrays[place] for place in places))

        @partial(jax.jit, static_argnums=(0, 2))
        def both(static: _Static, arrays: list[Any], own: int, starts: list[Any]) -> Any:
            outputs, backward = forward(static, arrays, own)
            return outputs, backward(starts)

        starts: list[Any] = []

        def forward_and_backward(code: Any, arguments: Arguments) -> Any:
            static, arrays = _split({"": code, **arguments})
            own = len(self.weights(code))
            if not starts:
                outputs = jax.eval_shape(lambda arrays: forward(static, arrays, own)[0], arrays)
                starts.extend(jnp.asarray(output_gradient(each.shape), each.dtype) for each in outputs)
            return both(static, arrays, own, starts)

        return forward_and_backward

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result if isinstance(result, jax.Array) else (result, tensors_in(result)))

    def wait_for_state(self, state: Any) -> None:
        jax.block_until_ready([array for array in held_by(state, jax.Array) if not array.is_deleted()])

    @contextlib.contextmanager
    def computing(self, setting: Setting) -> Iterator[None]:
        with super().computing(setting), jax.enable_x64(setting.dtype == "float64"):
            yield

    def vet_reference(self, instance: Instance) -> None:
        traced = self._trace(instance) if instance.setting.dtype == "float64" else None
        if traced and "random_bits[bit_width=64" in " ".join(str(traced.jaxpr).split()).replace("[ ", "["):
            raise ValueError("a key gives other random numbers in float64")

    @contextlib.contextmanager
    def counting_products(self, instance: Instance) -> Iterator[Mapping[str, int]]:
        traced = self._trace(instance)
        yield products_by_type(traced.jaxpr.jaxpr) if traced else {}

    def trainer(self, code: Any, optimizer: Any, loss: Loss, setting: Setting) -> Trainer:
        return JaxTrainer(code, optimizer, loss, self.mixed_dtype(setting))

    def has_compiled(self) -> bool:
        return True  # Without `jit`, it compiles each op.

    def observe(self, instance: Instance) -> Observation:
        traced = self._trace(instance)
        if not traced:
            return Observation()
        # The policy does not bind an optimizer's own products, such as Muon's.
        trainer = instance.trainer
        bound = trainer.trace_gradients(instance.arguments) if isinstance(trainer, JaxTrainer) else traced
        return Observation(count_flops(traced), dict(products_by_type(bound.jaxpr.jaxpr)))

    def list_ops(self, instance: Instance) -> list[str] | None:
        traced = self._trace(instance)
        return list(list_ops(traced.jaxpr.jaxpr)) if traced else None

    def bytes_in_use(self) -> int:
        return sum(array.nbytes for array in jax.live_arrays())

    def peak_memory(self, instance: Instance) -> int | None:
        """Add what XLA plans for the call to the arrays that are alive, since its allocator's peak cannot be reset."""
        instance.prepare()
        resident = self.bytes_in_use()
        traced = self._trace(instance)
        if traced is None or not (instance.trainer or _is_one_jitted_call(traced)):
            return None  # XLA's plan would not be what runs.
        plan = traced.lower().compile().memory_analysis()
        if plan is None:
            return None
        return resident + plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes

    def _trace(self, instance: Instance) -> Any:
        """Return the instance's call as JAX traces it, or None if it cannot be traced."""
        if isinstance(instance.trainer, JaxTrainer):
            instance.prepare()
            return instance.trainer.trace(instance.arguments)
        # Tracing would leave tracers in any state that the code keeps, so another instance stands in.
        with jax.enable_x64(False):
            code = build(self)
        stand_in = Instance(self, code, instance.inputs, instance.setting)
        static, arrays = _split({"": stand_in.code, **stand_in.take_arguments()})

        def call(arrays: list[Any]) -> list[Tensor]:
            arguments = static.with_arrays(arrays)
            return tensors_in(stand_in.call(arguments.pop(""), arguments))

        try:
            return jax.jit(call).trace(arrays)
        except (TypeError, IndexError):  # These are the bases of JAX's errors about tracers.
            return None


def _is_one_jitted_call(traced: Any) -> bool:
    return [equation.primitive.name for equation in traced.jaxpr.eqns] == ["jit"]


FRAMEWORK = JaxFramework
