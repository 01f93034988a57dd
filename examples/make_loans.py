"""Write generated_loans.csv: synthetic loans for the demo and the docs, with no real data."""

import csv
from pathlib import Path

import numpy as np

N_LOANS = 2000
PURPOSES = ["car", "debt consolidation", "education", "home repair", "small business"]


def make_loans() -> dict[str, np.ndarray]:
    rng = np.random.RandomState(0)
    income = np.round(rng.lognormal(10.8, 0.5, N_LOANS), -2).astype(int)
    debt_ratio = np.round(rng.beta(2.5, 5, N_LOANS), 2)
    score = np.clip(rng.normal(680, 60, N_LOANS), 300, 850).astype(int)
    has_score = rng.random_sample(N_LOANS) > 0.08
    purpose = rng.choice(PURPOSES, N_LOANS, p=[0.25, 0.3, 0.1, 0.2, 0.15])
    has_weak_credit = (score < 640) | ~has_score
    has_risky_purpose = np.isin(purpose, ["debt consolidation", "small business"])
    default_probability = np.where(
        has_weak_credit,
        np.where(debt_ratio > 0.35, 0.8, np.where(has_risky_purpose, 0.45, 0.1)),
        np.where(income < 30_000, 0.35, 0.03),
    )
    return {
        "loan_id": np.char.add("L", np.arange(10_001, 10_001 + N_LOANS).astype(str)),
        "opened": np.datetime64("2022-01-01") + rng.randint(0, 1000, N_LOANS),
        "age": rng.randint(21, 70, N_LOANS),
        "income": income,
        "debt_ratio": debt_ratio,
        "credit_score": np.where(has_score, score.astype(str), ""),
        "home": rng.choice(["mortgage", "own", "rent"], N_LOANS),
        "purpose": purpose,
        "defaulted": np.where(rng.random_sample(N_LOANS) < default_probability, "yes", "no"),
    }


if __name__ == "__main__":
    loans = make_loans()
    with open(Path(__file__).with_name("generated_loans.csv"), "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([loans, *zip(*loans.values(), strict=True)])
