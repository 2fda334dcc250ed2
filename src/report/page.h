#pragma once

#include "base/file.h"
#include "train/report_json.h"

// These functions make the report of a run or a search, as one page of HTML. Any part that the JSON lacks is left out.

namespace shoal {

/// Returns the page of a run. `run` has the keys of run.json and of activity.json, and perhaps an `evaluation`.
std::string page_of_run(const Json& run);
/// Returns the page of a search. `best` is the best trial's run, or null.
std::string page_of_search(const Json& search, const Json& best);

/// Returns what a run's folder has for its page, or null if the folder has no record.
Json read_run(const fs::path& folder);
/// Returns the page of a run's folder or of a search's. `evaluation` is null, or has what `shoal evaluate` says of the
/// model, the names of the `data`, any `top`, and whether it `excludes` seen items.
std::string page_of_folder(const fs::path& folder, const Json& evaluation);

}  // namespace shoal
