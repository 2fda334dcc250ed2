#include "cli/data_flags.h"

#include "base/checks.h"
#include "base/memory.h"

namespace shoal::cli {

void add_data(Flags& flags, Names& data) {
  flags.paths("DATA", data, "CSV, Parquet, JSON Lines, libsvm, libffm or VW: files, folders, globs, URLs or -")
      ->required()
      ->option_text("...");
}

void add_text_options(Flags& flags, TextOptions& options) {
  flags.group("Files");
  flags.custom("--separator", "CHAR", "What separates cells, or \"tab\" [found in each file]",
               [&](const std::string& value) {
                 const bool tab = value == "tab" || value == "\\t";
                 require(tab || value.size() == 1, "--separator", "one character or \"tab\"", in_quotes(value));
                 options.separator = tab ? '\t' : value[0];
               });
  flags.toggle("--header", "The first line names the columns [found in each file]", [&] { options.header = true; });
  flags.toggle("--no-header", "The first line is a row", [&] { options.header = false; });
  flags.list("--names", "A,B", options.names, "The columns of a file without a header, or keys that first come late");
  flags.text("--format", "NAME", options.format,
             "csv, parquet, jsonl, libsvm, libsvm-bag, libffm or vw [found in each file]");
  flags.text("--encoding", "NAME", options.encoding, "Such as Shift_JIS [UTF-8, UTF-16 or Latin-1, as found]");
  flags.custom("--decimal", "CHAR", "The decimal mark, \".\" or \",\" [found in each file]",
               [&](const std::string& value) {
                 require(value.size() == 1, "--decimal", R"("." or ",")", in_quotes(value));
                 options.decimal = value[0];
               });
  flags.number("--skip-lines", "N", options.skip_lines, "Lines above the table [found in each file]");
  flags.custom("--on-bad-rows", "WHAT", "error, or skip and count them [error]", [&](const std::string& value) {
    options.skip_bad_rows = require_choice("--on-bad-rows", value, {"error", "skip"}) == 1;
  });
  flags.text("--cache", "DIR", options.cache, "Keep the encoded rows there, for later runs");
}

void add_memory_limit(Flags& flags, std::optional<std::uint64_t>& limit) {
  flags.custom("--memory-limit", "SIZE", "Such as 512MB, the model aside; rows then stay on disk",
               [&](const std::string& value) { limit = parse_bytes("--memory-limit", value); });
}

void add_pipe_timeout(Flags& flags, double& seconds) {
  flags.number("--timeout", "SECONDS", seconds, "Give up on a pipe or a store that gives nothing");
}

void add_preprocessing(Flags& flags, ColumnOptions& options) {
  const auto step = [&](const std::string& name, const std::string& value_name, const std::string& help) {
    flags.repeated("--" + name, value_name, help, [name, &options](const std::string& value) {
      const std::size_t equals = std::min(value.rfind('='), value.size());
      const Names columns = split_list(value.substr(0, equals));
      require(!columns.empty(), "--" + name, "a list of columns", in_quotes(value));
      options.preprocess.push_back({name, columns, value.substr(std::min(equals + 1, value.size()))});
    });
  };
  flags.group("Preprocessing, in the order given; it is fitted on the training rows and saved");
  step("impute", "A,B[=X]", "Fill in what is missing: mean, median or a number [mean]");
  step("log", "A,B", "The signed log(1 + x)");
  step("standardize", "A,B", "To a mean of 0 and a deviation of 1");
  step("min-max", "A,B", "To between 0 and 1");
  step("buckets", "A,B[=N]", "Add A.bucket, the quantile of N that a value is in [16]");
  step("vocabulary", "C,D[=N]", "Ids seen under N times become one [2]");
  step("hash", "C,D=N", "Put the ids in N buckets");
  step("cross", "C,D[=N]", "Add C+D, their combination, perhaps in N buckets");
}

void add_column_options(Flags& flags, ColumnOptions& options) {
  flags.group("Columns, by name or by position from 1; the rest are inferred");
  flags.text("--label", "COL", options.label,
             "What to predict: 0/1, -1/1, yes/no, two words, or a regression's number");
  flags.list("--dense", "A,B", options.dense, "Quantities, such as counts and prices");
  flags.list("--sparse", "C,D", options.sparse, "Ids and categories");
  flags.list("--multi", "G,H[=N]", options.multi, "Lists of ids, such as Action|Comedy, with up to N in a row");
  flags.list("--time", "T,U[=FORMAT]", options.time,
             "Times, of which the hour and the weekday count; as in day=%d/%m/%Y");
  flags.text("--weight", "COL", options.weight, "How much each row counts, in training and in the metrics");
  flags.list("--classes", "NO,YES", options.classes, "The labels for 0 and 1 [the later word is 1]");
  flags.list("--ignore", "E,F", options.ignore, "Columns to leave out");
  flags.list("--na", "X,Y", options.na, fmt::format("Spellings of missing [{}]", fmt::join(options.na, ",")));
}

}  // namespace shoal::cli
