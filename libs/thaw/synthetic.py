"""A synthetic garden, kitchen and outdoor shop. Every brand, product and customer is made up."""

import csv
import io
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from thaw_core.io.storage import StoredPath

OPENING = datetime(2024, 1, 1, tzinfo=UTC)
DAYS = 540
EVENTS_FILE = "synthetic-events.csv"

# For each department: its brands, its kinds of product, and its styles.
_DEPARTMENTS = {
    "Coffee": (
        ["Brewlane", "Moka Norte", "Kettlewick"],
        ["Espresso Beans", "Pour-Over Dripper", "Coffee Grinder", "French Press", "Milk Frother"],
        ["Classic", "Barista", "Everyday", "Reserve"],
    ),
    "Baking": (
        ["Ovenbird", "Crumbworth", "Floursmith"],
        ["Loaf Pan", "Rolling Pin", "Sourdough Basket", "Cake Tin", "Piping Bag Set"],
        ["Nonstick", "Artisan", "Large", "Professional"],
    ),
    "Camping": (
        ["Ridgefern", "Northpeg", "Emberpine"],
        ["Two-Person Tent", "Sleeping Bag", "Camp Stove", "Headlamp", "Hiking Backpack"],
        ["Ultralight", "All-Weather", "Compact", "Expedition"],
    ),
    "Gardening": (
        ["Loamly", "Thistledew", "Greenbarrow"],
        ["Pruning Shears", "Watering Can", "Tomato Seed Kit", "Garden Gloves", "Herb Planter"],
        ["Heavy-Duty", "Balcony", "Heritage", "Starter"],
    ),
    "Running": (
        ["Stridewell", "Paceleaf", "Fleetmoor"],
        ["Running Shoes", "Running Socks", "Hydration Vest", "Running Shorts", "Foam Roller"],
        ["Trail", "Marathon", "Lightweight", "Winter"],
    ),
    "Dogs": (
        ["Waggleton", "Barkhollow", "Pawmere"],
        ["Dog Leash", "Chew Toy", "Dog Bed", "Puppy Treats", "Dog Grooming Brush"],
        ["Small Breed", "Large Breed", "Natural", "Deluxe"],
    ),
    "Painting": (
        ["Ochre & Ink", "Sablewood", "Tintery"],
        ["Watercolour Set", "Paint Brushes", "Sketchbook", "Stretched Canvas", "Acrylic Paints"],
        ["Student", "Studio", "Travel", "Artist Grade"],
    ),
    "Skin Care": (
        ["Dewmoss", "Lumeria", "Velvet Fern"],
        ["Face Cream", "Cleansing Gel", "Sunscreen SPF 50", "Lip Balm", "Night Serum"],
        ["Sensitive", "Hydrating", "Unscented", "Vitamin C"],
    ),
}


@dataclass(frozen=True)
class SyntheticItem:
    department: str
    brand: str
    kind: str
    style: str

    @property
    def title(self) -> str:
        return f"{self.brand} {self.style} {self.kind}"


def write_shop(
    folder: Path | str, customers: int = 1200, seed: int = 0
) -> tuple[Path | str, Path | str]:
    """Write the shop's log and catalog as CSV files in `folder`, and return their paths.

    A file that already has the right content is not rewritten.
    """
    rng, stored = np.random.default_rng(seed), StoredPath.of(folder)
    products = [
        SyntheticItem(department, brand, kind, style)
        for department, (brands, kinds, styles) in _DEPARTMENTS.items()
        for brand in brands
        for kind in kinds
        for style in styles
    ]
    launches = np.where(
        rng.random(len(products)) < 0.55, 0, rng.integers(DAYS - 20, size=len(products))
    )
    items = [
        (f"P{n:04}", product.title, product.department, f"{OPENING + timedelta(int(day)):%Y-%m-%d}")
        for n, (product, day) in enumerate(zip(products, launches, strict=True))
    ]
    popularity = rng.lognormal(sigma=0.7, size=len(products))
    events = sorted(
        (f"{OPENING + timedelta(day):%Y-%m-%dT%H:%M:%SZ}", f"C{customer:05}", items[product][0])
        for customer in range(customers)
        for day, product in _simulate_purchases(rng, products, launches, popularity)
    )
    return (
        _write_csv(stored / EVENTS_FILE, [("timestamp", "user_id", "item_id"), *events]),
        _write_csv(
            stored / "synthetic-items.csv",
            [("item_id", "title", "category", "launched_at"), *items],
        ),
    )


def _simulate_purchases(
    rng: np.random.Generator,
    products: list[SyntheticItem],
    launches: np.ndarray,
    popularity: np.ndarray,
) -> list[tuple[float, int]]:
    """Draw one customer's purchases, as (day, product index) pairs.

    The customer favours two departments, a brand and a style in each, and recently launched
    products.
    """
    affinity = np.ones(len(products))
    for favourite, strength in zip(rng.choice(len(products), 2), (25, 8), strict=True):
        liked = products[favourite]
        affinity += [
            strength * (1 + 3 * (other.brand == liked.brand)) * (1 + (other.style == liked.style))
            if other.department == liked.department
            else 0
            for other in products
        ]
    weights, bought = affinity * popularity, []
    for day in np.sort(rng.uniform(rng.uniform(0, DAYS * 0.7), DAYS, 3 + rng.poisson(5))):
        age = day - launches
        odds = weights * (age >= 0) * (1 + 2 * 0.5 ** (np.abs(age) / 45))
        product = rng.choice(len(products), p=odds / odds.sum())
        weights[product] = 0
        bought.append((float(day), int(product)))
    return bought


def _write_csv(path: StoredPath, rows: list[tuple[str, ...]]) -> Path | str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    if path.read() != text.getvalue().encode():
        path.write(text.getvalue())
    return path.for_users
