#include "cli/tune_flags.h"

#include <set>

#include "base/url.h"
#include "cluster/launch.h"

namespace shoal::cli {
namespace {

/// Returns the flags that are the search's own and take a value.
const std::set<std::string>& search_flags() {
  static const std::set<std::string> flags = {"--grid",   "--choice", "--uniform", "--loguniform", "--samples",
                                              "--metric", "--mode",   "--halving", "--grace",      "--max-concurrent",
                                              "--cpus",   "--out",    "--cluster"};
  return flags;
}

/// Returns `text` as a number if JSON would write that number the same way, and otherwise as text.
Json value_of(const std::string& text) {
  const Json number = Json::parse(text, nullptr, false);
  return number.is_number() && (number.is_number_float() || number.dump() == text) ? number : Json(text);
}

Dimension parse_dimension(const std::string& flag, Dimension::Kind kind, const std::string& text) {
  const std::size_t equals = text.find('=');
  Dimension dimension{text.substr(0, equals), kind, Json::array()};
  require(equals != std::string::npos, flag, dimension.is_listed() ? "NAME=A,B" : "NAME=LOW,HIGH", in_quotes(text));
  dimension.name.erase(0, dimension.name.find_first_not_of('-'));
  std::ranges::replace(dimension.name, '_', '-');
  const std::string list = text.substr(equals + 1);
  for (const std::string& item : split_list(list, list.find(';') != std::string::npos ? ';' : ','))
    dimension.values.push_back(dimension.is_listed() ? value_of(item)
                                                     : Json(to_number<double>("each bound in " + flag, item)));
  require(dimension.is_listed() || dimension.values.size() == 2, flag, "NAME=LOW,HIGH", in_quotes(text));
  return dimension;
}

/// Throws unless the dimension names a flag of `train` that may vary. The values of a switch become true or false.
void check_against(const CLI::App& train, Dimension& dimension) {
  static const std::set<std::string> fixed = {"help", "out", "overwrite", "json", "resume", "resume-from", "cluster"};
  Names known;
  for (const CLI::Option* option : train.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      if (!fixed.contains(name)) known.push_back(name);
    }
  }
  if (std::ranges::count(known, dimension.name) == 0) {
    throw InputError(fmt::format("{} is not a flag of train that a search can vary.{}", in_quotes(dimension.name),
                                 suggestion(dimension.name, known)));
  }
  if (train.get_option("--" + dimension.name)->get_expected_max() > 0) return;
  for (Json& value : dimension.values)
    value = require_choice("each value of " + dimension.name, describe_value(value), {"false", "true"}) == 1;
}

}  // namespace

void add_search_flags(Flags& flags, TuneCommand& command) {
  SearchOptions& search = command.search;
  const auto dimension = [&](const std::string& flag, Dimension::Kind kind, const char* values, const char* help) {
    const auto read = [flag, kind, &search](const std::string& value) {
      search.space.push_back(parse_dimension(flag, kind, value));
    };
    flags.add_custom(flag, values, help, read, /*is_repeated=*/true);
  };
  flags.set_heading("Search; NAME is a flag of train. Part values that have commas with semicolons");
  dimension("--grid", Dimension::Kind::kGrid, "NAME=A,B", "Try each of these with all other grids' values");
  dimension("--choice", Dimension::Kind::kChoice, "NAME=A,B", "Draw one for each trial");
  dimension("--uniform", Dimension::Kind::kUniform, "NAME=LOW,HIGH", "Draw a number between them");
  dimension("--loguniform", Dimension::Kind::kLogUniform, "NAME=LOW,HIGH", "The same on a logarithmic scale");
  flags.add("--samples", "N", &search.samples, "Trials for each point of the grid");
  flags.add("--metric", "KEY", &search.metric, "What to compare [what picks the best model]");
  flags.add("--mode", "HOW", &search.mode, "min or max [as its name suggests]");
  flags.add("--halving", "N", &search.halving, "Let only the best 1 in N go on after 1, N, N*N ... epochs");
  flags.add("--grace", "EPOCHS", &search.grace, "In place of that 1");
  flags.add("--cpus", "N", &command.cpus, "For all trials together [all cores]");
  flags.add("--max-concurrent", "N", &search.max_concurrent, "Trials at a time [as many as fit]");
}

void resolve_search(TuneCommand& command, const TrainCommand& common, const CLI::App& train, const Names& arguments) {
  SearchOptions& search = command.search;
  if (search.space.empty()) throw InputError("say what to vary, such as --grid dim=4,8. See shoal tune --help.");
  if (is_url(common.options.out) || is_url(common.options.warm_start) || !common.options.resume_from.empty())
    throw InputError("tune takes no --resume-from and no URL for a folder.");
  command.cluster = common.cluster;
  if (common.options.follow) throw InputError("tune compares runs that end, so it takes no --follow.");
  if (Launch::of_this_process()) throw InputError("tune starts its own workers. Run it without a launcher.");
  if (command.cpus) require(*command.cpus >= 1, "--cpus", "at least 1", *command.cpus);
  for (Dimension& dimension : search.space) check_against(train, dimension);
  const TrainOptions& options = common.options;
  std::tie(search.out, search.resume, search.overwrite) = std::tie(options.out, options.resume, options.overwrite);
  search.seed = options.loop.seed;
  search.invocation = invocation_of(arguments);
  command.json = common.json;

  command.common =
      without_flags({arguments.begin() + 1, arguments.end()}, search_flags(), {"--json", "--resume", "--overwrite"});
}

}  // namespace shoal::cli
