"""Each measurement as a share of its target, in SVG."""

import math
from xml.sax.saxutils import escape

from benchmarks.measure import Row

LEFT, FULL, STEP = 470, 300, 20


def chart(rows: list[Row]) -> str:
    rows = [row for row in rows if math.isfinite(row.limit)]
    height, parts = STEP * (len(rows) + 2), []
    for number, row in enumerate(rows, 2):
        share, y = row.value / row.peer_value / (row.limit or 1), number * STEP
        label = escape(f"{row.what}, beside {row.peer}" if row.peer else row.what)
        parts += [
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y - 11}" width="{min(share, 1.2) * FULL:.0f}" height="14" '
            f'fill="{"#3b7dd8" if row.met else "#d8503b"}"/>',
            f'<text x="{LEFT + FULL + 66}" y="{y}">{share:.0%}</text>',
        ]
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{height}" style="font: 12px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="{STEP}">Share of its target. Shorter is better</text>',
        f'<path d="M{LEFT + FULL} {STEP + 4}V{height - 8}" stroke="black" stroke-dasharray="4"/>',
    ]
    return "\n".join([*frame, *parts, "</svg>\n"])
