#pragma once

#include "base/file.h"
#include "train/report_json.h"

// The report of a run or a search, as one page of HTML. Any part that the JSON lacks is left out.

namespace shoal {

/// `run` has the keys of run.json and of activity.json.
std::string page_of_run(const Json& run);
/// `best` is the best trial's run, or null.
std::string page_of_search(const Json& search, const Json& best);

/// What the folder of a run has for its page. Null if it has no record.
Json read_run(const fs::path& folder);
/// Of a run folder or a search's.
std::string page_of_folder(const fs::path& folder);

}  // namespace shoal
