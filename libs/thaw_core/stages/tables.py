"""A class for each kind of table, so that mypy checks which table is wired to which input."""

from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from thaw_core.data import schemas
from thaw_core.errors import StageError
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot


class Table(Snapshot, frozen=True):
    """An input or output of a task. In a plan, `path` is its name within the output folder."""

    SCHEMA: ClassVar[pa.Schema]
    OPTIONAL: ClassVar[tuple[str, ...]] = ()
    """Columns that only some pipelines write."""

    stamp: str = ""
    """Of an output: what its commit records."""
    is_released: bool = False
    """Whether it belongs to an earlier release, and so is written by no step of this plan."""

    def dataset(self) -> ds.Dataset:
        return tables.dataset(self)

    def read(
        self, columns: list[str] | None = None, where: pc.Expression | None = None
    ) -> pa.Table:
        return tables.read(self, columns, where)

    def write(self, rows: pa.Table) -> None:
        """Replace the table with rows that are in this process's memory."""
        self.require_columns(rows.column_names)
        declared = pa.schema(map(self.SCHEMA.field, rows.column_names))
        tables.write(self.path, rows.cast(declared), self.stamp)

    def require_columns(self, names: list[str]) -> None:
        """Raise unless these are the declared columns."""
        if wrong := (set(names) ^ set(self.SCHEMA.names)) - set(self.OPTIONAL):
            raise StageError(f"{self.path} differs from its schema in {sorted(wrong)}.")


class InteractionsTable(Table, frozen=True):
    """One row for each event of a known user."""

    SCHEMA = schemas.INTERACTIONS


class HiddenTable(Table, frozen=True):
    """Rows that are no event and still make their item seen, such as returns."""

    SCHEMA = schemas.HIDDEN


class GuestEventsTable(Table, frozen=True):
    """Guests' events, which count only for their item."""

    SCHEMA = schemas.GUEST_EVENTS


class ItemsTable(Table, frozen=True):
    """One row for each item of the catalog or the log."""

    SCHEMA = schemas.ITEMS
    OPTIONAL = ("first_seen", "attributes")


class UsersTable(Table, frozen=True):
    """One row for each user of the users file, with the columns that rules can match."""

    SCHEMA = schemas.USERS


class RejectedTable(Table, frozen=True):
    """Every input row that was dropped, with its reason."""

    SCHEMA = schemas.REJECTED


class CountsTable(Table, frozen=True):
    """Named whole numbers."""

    SCHEMA = schemas.COUNTS

    def read_counts(self) -> dict[str, int]:
        return tables.read_counts(self)

    def write_counts(self, counts: dict[str, int]) -> None:
        self.write(pa.table([list(counts), list(counts.values())], schema=self.SCHEMA))


class CatalogTable(Table, frozen=True):
    """A split's candidates, numbered in seeded-hash order, with their popularity."""

    SCHEMA = schemas.CATALOG
    OPTIONAL = ("first_seen", "attributes")


class ServingCatalogTable(CatalogTable, frozen=True):
    """The catalog on the night of a release, with what may be listed."""

    SCHEMA = schemas.SERVING_CATALOG


class SequencesTable(Table, frozen=True):
    """Pieces of each user's training events, each event with the one before it."""

    SCHEMA = schemas.SEQUENCES


class QueriesTable(Table, frozen=True):
    """The test events that are scored."""

    SCHEMA = schemas.QUERIES


class NonQueriesTable(Table, frozen=True):
    """The other test events, each with the reason why it is not scored."""

    SCHEMA = schemas.NON_QUERIES


class MomentsTable(Table, frozen=True):
    """The requests: one row for each user and time at which a list is asked for."""

    SCHEMA = schemas.MOMENTS


class RequestsTable(MomentsTable, frozen=True):
    """Moments with their users' events since each one's previous moment."""

    SCHEMA = schemas.REQUESTS


class ReplayQueriesTable(Table, frozen=True):
    """Queries, with their item's events before the last refresh, and the weeks since the cut."""

    SCHEMA = schemas.REPLAY_QUERIES


class StatisticsTable(Table, frozen=True):
    """What each refresh adds to an item's sales and neighbours, decayed to the time `as_of`."""

    SCHEMA = schemas.STATISTICS


class CalibrationTable(Table, frozen=True):
    """A sample of training histories, without their users, and their query vectors."""

    SCHEMA = schemas.CALIBRATION


class RankersTable(Table, frozen=True):
    """Each run's nightly ranker, as the JSON of `RankerParameters`."""

    SCHEMA = schemas.RANKERS


class BreakdownTable(Table, frozen=True):
    """Replayed recall by the item's sales so far, and by the weeks since the cut."""

    SCHEMA = schemas.BREAKDOWN


class VerdictTable(Table, frozen=True):
    """One row: the run to ship, the baseline that it was compared with, and why."""

    SCHEMA = schemas.VERDICT


class UserVectorsTable(Table, frozen=True):
    """User vectors for serving elsewhere."""

    SCHEMA = schemas.USER_VECTORS


class ColdUsersTable(Table, frozen=True):
    """Users with no history, who get the fallback list."""

    SCHEMA = schemas.COLD_USERS


class TextVectorsTable(Table, frozen=True):
    """A unit-length vector for each item that has text."""

    SCHEMA = schemas.TEXT_VECTORS


class QuestionsTable(Table, frozen=True):
    """The audit's queries. The real item is the first candidate."""

    SCHEMA = schemas.QUESTIONS


class PairsTable(Table, frozen=True):
    """Sampled training queries with their cold candidates."""

    SCHEMA = schemas.PAIRS


class AuditTable(Table, frozen=True):
    """Each judge's accuracy and cost."""

    SCHEMA = schemas.AUDIT


class AuditScopeTable(Table, frozen=True):
    """One row: a hash of the judge that was audited, and a sample of the catalog's ids."""

    SCHEMA = schemas.AUDIT_SCOPE


class BlendTable(Table, frozen=True):
    """The default judge's weight for each of its signals."""

    SCHEMA = schemas.BLEND


class PreferencesTable(Table, frozen=True):
    """The probability that a user prefers item A to item B."""

    SCHEMA = schemas.PREFERENCES


class ModelTable(Table, frozen=True):
    """One row: a model's metadata. Its files lie in a folder inside the table's."""

    SCHEMA = schemas.MODEL


class EpochsTable(Table, frozen=True):
    """A run's training loss and validation score, by preference weight and epoch."""

    SCHEMA = schemas.EPOCHS


class ItemVectorsTable(Table, frozen=True):
    """A run's vector for each item."""

    SCHEMA = schemas.ITEM_VECTORS


class ScorerTable(Table, frozen=True):
    """The parameters of a score that is no dot product."""

    SCHEMA = schemas.SCORER


class QueryVectorsTable(Table, frozen=True):
    """A run's vector for each request."""

    SCHEMA = schemas.QUERY_VECTORS


class ShortlistsTable(Table, frozen=True):
    """Each request's best warm items and best cold items."""

    SCHEMA = schemas.SHORTLISTS


class RankingsTable(Table, frozen=True):
    """Each run's final list for each request."""

    SCHEMA = schemas.RANKINGS


class MetricsTable(Table, frozen=True):
    """Recall and NDCG with intervals, by run, group and k."""

    SCHEMA = schemas.METRICS


class ComparisonsTable(Table, frozen=True):
    """Paired differences in recall between runs."""

    SCHEMA = schemas.COMPARISONS


class CurvesTable(Table, frozen=True):
    """Cold and warm recall at each level of exposure."""

    SCHEMA = schemas.CURVES


class ExposureTable(Table, frozen=True):
    """The level of exposure that each run uses."""

    SCHEMA = schemas.EXPOSURE


class SweepTable(Table, frozen=True):
    """The metrics for each swept value."""

    SCHEMA = schemas.SWEEP


class RecommendationsTable(Table, frozen=True):
    """Each user's published list."""

    SCHEMA = schemas.RECOMMENDATIONS


class FallbackTable(Table, frozen=True):
    """The list for users with no history."""

    SCHEMA = schemas.LISTS


class PublicVectorsTable(Table, frozen=True):
    """Item vectors for serving elsewhere."""

    SCHEMA = schemas.PUBLIC_VECTORS


class PublishedTable(Table, frozen=True):
    """One row that sums up the published lists."""

    SCHEMA = schemas.PUBLISHED


class BundleTable(Table, frozen=True):
    """One row that names the folder, inside the table's, of the arrays that lists are made from."""

    SCHEMA = schemas.BUNDLE


class RuleCostsTable(Table, frozen=True):
    """Each run's replayed recall with the shop's rules and without them."""

    SCHEMA = schemas.RULE_COSTS


class MonitoringTable(Table, frozen=True):
    """How each replaced release's lists did against the events that came after it."""

    SCHEMA = schemas.MONITORING


class JudgmentsTable(Table, frozen=True):
    """One merged choice for each review task."""

    SCHEMA = schemas.JUDGMENTS


class VotesTable(Table, frozen=True):
    """The votes that count."""

    SCHEMA = schemas.VOTES


class RejectedVotesTable(Table, frozen=True):
    """The votes that do not, each with its reason."""

    SCHEMA = schemas.REJECTED_VOTES


class ReviewersTable(Table, frozen=True):
    """Each reviewer's votes and reliability."""

    SCHEMA = schemas.REVIEWERS


class EncoderTable(Table, frozen=True):
    """One row that names an encoder's folder, inside the table's."""

    SCHEMA = schemas.ENCODER


class BackboneVectorsTable(Table, frozen=True):
    """Each item's pooled vector, its spread, and its first token's vector."""

    SCHEMA = schemas.BACKBONE_VECTORS


class SimilarTable(Table, frozen=True):
    """Each item's nearest others."""

    SCHEMA = schemas.SIMILAR


class ReviewTasksTable(Table, frozen=True):
    """Tasks for reviewers. `shown` is the source and then the candidates."""

    SCHEMA = schemas.REVIEW_TASKS


class AgreementTable(Table, frozen=True):
    """Each method's agreement with the judgments."""

    SCHEMA = schemas.AGREEMENT


class AgreementGapsTable(Table, frozen=True):
    """Paired differences in agreement between methods."""

    SCHEMA = schemas.AGREEMENT_GAPS


class DiversityTable(Table, frozen=True):
    """What each way of exploring costs at each diversity."""

    SCHEMA = schemas.DIVERSITY


class SummaryTable(Table, frozen=True):
    """One row: the agreement report's verdict."""

    SCHEMA = schemas.SUMMARY
