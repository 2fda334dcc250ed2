#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/joined_source.h"
#include "prepare/host_rows.h"
#include "prepare/joiner.h"

namespace shoal {

/// Builds the `Joins` of a schema from tables and logs, starting with those of an earlier model. Every host gets all of
/// them, so all hosts make the same calls. It borrows the schema and the passes.
class JoinBuilder {
 public:
  JoinBuilder(const Schema& schema, const Joins* earlier, const PassContext& passes);

  /// Reads a table, which replaces those that have its key and any of its columns. Returns false if the schema takes
  /// nothing from it. The text of its ids is added to `ids`, if that is set.
  bool add_table(const JoinSource& source, Dictionary* ids = nullptr);
  /// Adds the rows of a log to the histories. It reads only the columns that those need. It is for a single host.
  void add_log(const Source& log);

  /// Returns the schema with which to read rows for `fill`. Call it after all tables are added.
  Schema keyed_schema() const { return Joiner(schema_, joins_or_null(), true).keyed_schema(); }
  /// Adds rows to the histories, and then fills in their joined columns and histories.
  void fill(HostRows& rows, const std::string& origin);

  /// Forgets all but each user's latest items. It keeps as many as `kept_items` says.
  void keep_latest();
  /// Returns what a model needs whose schema may have lost columns since, or null if it needs nothing.
  std::shared_ptr<const Joins> finish(const Schema& schema) const;

 private:
  const Joins* joins_or_null() const { return joins_.tables.empty() && joins_.histories.empty() ? nullptr : &joins_; }
  std::vector<IndexBuilder> index_builders() const;
  void add_to_histories(const HostRows& rows, const Joiner& joiner);
  void merge(std::vector<IndexBuilder>& builders);

  const Schema& schema_;
  const PassContext& passes_;
  Joins joins_;
};

/// Returns a model's joins with newer tables in place of its own, and with the rows of `log`, if that is set, added to
/// its histories. Throws if the model has no use for one of them.
std::shared_ptr<const Joins> updated_joins(const Schema& schema, const Joins* joins,
                                           const std::vector<JoinSource>& tables, const Source* log,
                                           const PassContext& passes);

/// Returns whether newer tables are for this one of two models that are used together. They are, unless only the
/// `other` has joins.
inline bool takes_newer_tables(const Schema& own, const Schema& other) {
  return !own.joined_features().empty() || other.joined_features().empty();
}

}  // namespace shoal
