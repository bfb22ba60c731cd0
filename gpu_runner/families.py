"""The families of inputs that every kernel is checked on. z is a standard normal draw."""

from enum import StrEnum


class Family(StrEnum):
    AS_WRITTEN = "as_written"
    NORMAL = "normal"
    OFFSET = "offset"
    NEGATIVE = "negative"  # only for an operator whose kernels take a maximum
    OPPOSED = "opposed"  # likewise, with several draws, whose products are then far below zero
    NEAR_ONE = "near_one"  # only for an operator that takes a long product, which would vanish or overflow
    LARGE = "large"
    SMALL = "small"
    SPIKES = "spikes"
    SCALED_AXIS = "scaled_axis"
    HUGE = "huge"  # asks only for a finite answer
    NAN = "nan"  # never fails a kernel; it may flag one

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Family.AS_WRITTEN: "get_inputs' own distribution",
    Family.NORMAL: "standard normal z",
    Family.OFFSET: "1024 + 0.7z",
    Family.NEGATIVE: "-1024 + 0.7z",
    Family.OPPOSED: "-8 + 0.7z and 8 + 0.7z, for the inputs in turn",
    Family.NEAR_ONE: "exp(z / √n), where n is the longest axis",
    Family.LARGE: "100z",
    Family.SMALL: "0.01z",
    Family.SPIKES: "z with four elements × 100",
    Family.SCALED_AXIS: "one operand scaled by 2^-16 to 2^16 along a shared axis, the other inversely",
    Family.HUGE: "2^17 z",
    Family.NAN: "one NaN in each input",
}
