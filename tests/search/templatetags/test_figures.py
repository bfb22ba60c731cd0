import pytest

from search.templatetags import figures


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (figures.ms, 0.0123, "12.3 µs"),
        (figures.ms, 0.99996, "1.00 ms"),
        (figures.ms, 1234.5, "1,234 ms"),
        (figures.duration, 59.7, "1 min"),
        (figures.duration, 3725, "1 h 2 min"),
        (figures.duration, 0, "0 s"),
        (figures.compact, 999_900, "1M"),
        (figures.compact, 12_345, "12.3k"),
        (figures.usd, 0.001, "<$0.01"),
        (figures.gain, 0.9, "−10%"),
        (figures.gain, 1.001, "±0%"),
        (figures.percent, 0.004, "0.4%"),
        (figures.scientific, 1.5e-7, "1.5e-7"),
        (figures.size, 3 * 2**29, "1.5 GiB"),
        (figures.times, None, "–"),
        (figures.sentence, "the reason is empty", "The reason is empty."),
        (figures.sentence, "out holds a NaN", "out holds a NaN."),
    ],
)
def test_a_figure_reads_as_a_person_would_write_it(write, value, text):
    assert write(value).replace("\xa0", " ") == text
