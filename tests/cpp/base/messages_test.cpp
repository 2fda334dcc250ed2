#include "base/messages.h"

#include "base/checks.h"
#include "base/report.h"
#include "base/wire.h"
#include "support/helpers.h"

namespace shoal {
namespace {

std::vector<std::string> options_in(const Message& message) {
  std::vector<std::string> flags;
  for (const Message::Part& part : message.parts()) {
    if (part.is_option) flags.push_back(part.text);
  }
  return flags;
}

TEST(Messages, OnlyThePatternNamesOptionsWhateverTheArgumentsHold) {
  const Message inner = format_message("Lower {--lr}.");
  const Message message = format_message("{}: choose another {--out}. {} {}", "{--dim} --seed", 3, inner);
  EXPECT_EQ(message.text(), "{--dim} --seed: choose another --out. 3 Lower --lr.");
  EXPECT_EQ(options_in(message), (std::vector<std::string>{"--out", "--lr"}));
}

TEST(Messages, OptionsAndRanksSurviveTheWayBetweenProcesses) {
  const std::string bytes = Writer().put_message(format_message("{}: see {--timeout}.", Message::rank(2))).take();
  const Message message = Reader(bytes).message();
  EXPECT_EQ(message.text(), "rank 2: see --timeout.");
  EXPECT_EQ(message.first_option(), "--timeout");
  EXPECT_EQ(message.leading_rank(), 2);
  EXPECT_EQ(Message("rank 2: plain words").leading_rank(), std::nullopt);
}

TEST(Messages, AFailedCheckHasItsKindAndOptionAsFields) {
  try {
    require_between("--dim", 0, 1, 8);
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "--dim must be at least 1, but is 0.");
    EXPECT_EQ(error.kind(), ErrorKind::kInput);
    EXPECT_EQ(error.option(), "--dim");
  }
  EXPECT_EQ(Error("--dim is only text here").option(), "");
}

TEST(Messages, AWarningGoesToTheLogUnlessTheContextAsksForItsParts) {
  std::vector<std::string> heard;
  Context context{.log = [&](Severity /*severity*/, std::string_view text) { heard.emplace_back(text); }};
  warn(context, format_message("see {--servers}."));
  context.warn = [&](const Message& message) { heard.push_back(message.first_option()); };
  warn(context, format_message("see {--servers}."));
  EXPECT_EQ(heard, (std::vector<std::string>{"see --servers.", "--servers"}));
}

}  // namespace
}  // namespace shoal
