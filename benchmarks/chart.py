"""A bar chart, as SVG."""

from collections.abc import Mapping

_LEFT, _LONGEST, _LINE = 130, 420, 20


def bar_chart(times: Mapping[str, Mapping[str, float]]) -> str:
    """For each case, each contender's speed as a multiple of the best peer's. Ours comes first."""
    speeds = {case: {name: min(list(x.values())[1:]) / ms for name, ms in x.items()} for case, x in times.items()}
    unit = _LONGEST / max(speed for same in speeds.values() for speed in same.values())
    shapes, y = ['<text x="10" y="22">Speed, as a multiple of the best peer\'s. Longer is faster.</text>'], 22
    for case, same in speeds.items():
        shapes.append(f'<text x="10" y="{(y := y + _LINE + 10)}" font-weight="bold">{case}</text>')
        for number, (name, speed) in enumerate(same.items()):
            y, length, colour = y + _LINE, round(speed * unit), "#a9afb7" if number else "#2f6fce"
            shapes.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{name}</text>')
            shapes.append(f'<rect x="{_LEFT}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + length + 6}" y="{y}">{speed:.2f}</text>')
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{y + 16}" {font}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
