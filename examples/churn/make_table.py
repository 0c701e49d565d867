"""Writes made-up customers to data/ beside this script, as a spreadsheet in Europe would save them."""

import csv
from pathlib import Path

import numpy as np

PLANS = {"monthly": 1.2, "yearly": -0.3, "two years": -1.2}  # With their part in the odds of leaving.


def write_customers(path: Path, first_id: int, rows: int) -> None:
    random = np.random.default_rng(first_id)
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["Customer", "Plan", "Months", "Monthly fee", "Support calls", "Left"])
        for customer in range(first_id, first_id + rows):
            plan = random.choice(list(PLANS))
            months, fee, calls = random.integers(1, 72), random.uniform(20, 110), random.poisson(1.5)
            odds = np.exp(PLANS[plan] - months / 20 + (fee - 65) / 30 + 0.25 * calls**2 - 2)
            has_left = int(random.random() < odds / (1 + odds))
            table.writerow([f"C{customer}", plan, months, f"{fee:.2f}".replace(".", ","), calls, has_left])


if __name__ == "__main__":
    data = Path(__file__).parent / "data"
    data.mkdir(exist_ok=True)
    write_customers(data / "train.csv", first_id=10_000, rows=8_000)
    write_customers(data / "test.csv", first_id=20_000, rows=2_000)
