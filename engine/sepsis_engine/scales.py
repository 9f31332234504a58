"""Converting between clinical units and the roughly Gaussian scale on which the networks work."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sepsis_engine.grid import COLUMN
from sepsis_engine.tables import Section
from sepsis_engine.variables import VARIABLES

_LIMIT = 6.0
"""The most standard deviations that a value can lie out. One further out counts as this far."""


class Scale(Section, frozen=True):
    """How one variable is standardised: z = (u - centre) / spread.

    u is the value itself or, for a skewed variable, log |value - origin|.
    """

    origin: float | None = None
    centre: float
    spread: float


class Scales:
    """The scales of a model's variables, in the model's order."""

    def __init__(self, scales: Mapping[str, Scale]) -> None:
        self.names = tuple(scales)
        self.columns = np.array([COLUMN[name] for name in scales])
        self._skewed = np.array([scale.origin is not None for scale in scales.values()])
        self._origin = np.array([scale.origin or 0 for scale in scales.values()], np.float32)
        self._centre = np.array([scale.centre for scale in scales.values()], np.float32)
        self._spread = np.array([scale.spread for scale in scales.values()], np.float32)
        self._low, self._high = np.array([VARIABLES[name].plausible for name in scales]).T

    def standardise(
        self, values: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Converts the grid's values to the model's z scores, and returns them with their mask.

        z is zero where nothing was measured, and the mask is 1 where something was.
        """
        own = values.take(self.columns, axis=-1)
        measured = ~np.isnan(own)
        # Five in six cells are empty, so only the others are worked on.
        cells = np.flatnonzero(measured)
        column = cells % len(self.columns)
        shifted = own.ravel()[cells] - self._origin[column]
        logged = np.log(np.maximum(np.abs(shifted), np.float32(1e-6)))
        unskewed = np.where(self._skewed[column], logged, shifted)
        z = np.zeros(own.size, np.float32)
        z[cells] = ((unskewed - self._centre[column]) / self._spread[column]).clip(-_LIMIT, _LIMIT)
        return z.reshape(own.shape), measured.astype(np.float32)

    def z_of(self, name: str, value: float) -> float:
        z, _ = self.standardise(np.full(len(COLUMN), value, np.float32))
        return float(z[self.names.index(name)])

    def direction(self, name: str) -> int:
        """Returns 1 if z rises with the variable's value, and -1 if it falls, as for SpO2."""
        index = self.names.index(name)
        return -1 if self._origin[index] > self._high[index] else 1

    def shifted(
        self, name: str, values: NDArray[np.floating], spreads: float
    ) -> NDArray[np.floating]:
        """Returns one variable's values, raised by `spreads` of its standard deviations."""
        index = self.names.index(name)
        origin, step = self._origin[index], spreads * self._spread[index]
        gap = values - origin
        moved: NDArray[np.floating] = (
            origin + gap * np.exp(np.sign(gap) * step) if self._skewed[index] else values + step
        )
        return moved

    def restore(self, z: NDArray[np.floating]) -> NDArray[np.float64]:
        """Converts z scores back to clinical units, within each variable's plausible range."""
        unskewed = z.astype(np.float64) * self._spread + self._centre
        side = np.where(self._origin > self._high, -1, 1)
        unlogged = self._origin + side * np.exp(np.where(self._skewed, unskewed, 0))
        return np.where(self._skewed, unlogged, unskewed).clip(self._low, self._high)
