"""SQL export: the expressions for trees and ensembles, their conditions, and the dialects."""
