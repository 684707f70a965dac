"""Speed against fidelity, as an SVG picture."""

import math
import statistics
from html import escape

PANELS = {
    "SmolLM2-135M, one stream": ("stream int8, SmolLM2-135M-Instruct", "stream int4, SmolLM2-135M-Instruct"),
    "all-MiniLM-L6-v2, many texts": ("many texts, all-MiniLM-L6-v2",),
}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 340, 50, 110, 45, 50


def chart(results):
    panels = []
    for index, (title, names) in enumerate(PANELS.items()):
        rows = [
            row
            for name in names
            for row in results.get(name, [])
            if "fidelity" in row and "drafts" not in row["runtime"]
        ]
        if rows:
            panels.append(f'<g transform="translate({index * WIDTH})">{_panel(title, rows)}</g>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {len(PANELS) * WIDTH} {HEIGHT}" '
        'font-family="sans-serif" '
        f'font-size="12" fill="#333"><rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>\n'
    )


def _panel(title, rows):
    loss_name = "KL from float" if "KL" in rows[0]["fidelity"] else "1 − cosine to float"
    points = [
        (
            max(row["fidelity"].get("KL") or 1 - row["fidelity"]["cosine"], 1e-5),
            statistics.median(row["rates"]),
            row["runtime"],
        )
        for row in rows
    ]
    low, high = math.floor(math.log10(min(points)[0])), math.ceil(math.log10(max(points)[0]) + 1e-9)
    fastest = max(speed for _, speed, _ in points)
    step = next(size for size in (10, 25, 50, 100, 250, 500, 1000, math.inf) if fastest / size < 6)
    ticks = int(fastest // step) + 1

    def x(loss):
        return round(LEFT + (math.log10(loss) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    def y(speed):
        return round(HEIGHT - BOTTOM - speed / (ticks * step) * (HEIGHT - TOP - BOTTOM), 1)

    parts = [_text(LEFT, 24, f"{title}: {rows[0]['unit']}", 'font-weight="bold" font-size="14"')]
    for speed in (step * n for n in range(ticks + 1)):
        parts += [
            f'<path d="M{LEFT} {y(speed)}H{WIDTH - 30}" stroke="#ddd"/>',
            _text(LEFT - 6, y(speed) + 4, speed, 'text-anchor="end"'),
        ]
    parts += [
        _text(x(10.0**n), y(0) + 18, f"{10.0**n:.{max(-n, 0)}f}", 'text-anchor="middle"') for n in range(low, high + 1)
    ]
    parts.append(_text(WIDTH / 2, HEIGHT - 10, f"{loss_name} (less is better)", 'text-anchor="middle"'))
    for loss, speed, name in points:
        colour = 'fill="#c2410c" font-weight="bold"' if name.startswith("Edgewright") else 'fill="#475569"'
        crowded = any(0 < x(other) - x(loss) < 120 and abs(y(rate) - y(speed)) < 12 for other, rate, _ in points)
        shift, anchor = (-8, "end") if crowded else (8, "start")
        parts.append(f'<circle cx="{x(loss)}" cy="{y(speed)}" r="5" {colour}/>')
        parts.append(_text(x(loss) + shift, y(speed) + 4, name, f'{colour} text-anchor="{anchor}"'))
    return "".join(parts)


def _text(x, y, content, style):
    return f'<text x="{x}" y="{y}" {style}>{escape(str(content))}</text>'
