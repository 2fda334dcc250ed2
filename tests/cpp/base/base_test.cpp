#include <rapidcheck.h>

#include <numeric>
#include <set>
#include <thread>

#include "base/arena.h"
#include "base/atomic_files.h"
#include "base/buffer.h"
#include "base/cpu.h"
#include "base/key_index.h"
#include "base/parallel.h"
#include "base/permutation.h"
#include "base/range.h"
#include "base/text.h"
#include "base/utf8.h"
#include "support/helpers.h"

namespace shoal {
namespace {

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(printable("a\x1b[2J\n\xff caf\xc3\xa9"), "a\\x1b[2J\\n\\xff caf\xc3\xa9");
  EXPECT_EQ(to_utf8("caf\xe9"), "caf\xc3\xa9");
  EXPECT_EQ(to_utf8("caf\xc3\xa9"), "caf\xc3\xa9");
}

TEST(Text, OnlyANearWordIsSuggested) {
  const std::vector<std::string> choices = {"--epochs", "--workers"};
  EXPECT_EQ(suggestion("--wrokers", choices), " Did you mean --workers?");
  EXPECT_EQ(suggestion("nwe", std::vector<std::string>{"w", "new"}), " Did you mean new?");
  EXPECT_EQ(suggestion("--banana", choices), "");
}

TEST(Permutation, VisitsEveryIndexOnce) {
  EXPECT_TRUE(rc::check([](std::uint64_t seed) {
    const auto size = *rc::gen::inRange<std::uint64_t>(1, 700);
    const Permutation permutation(size, Random(seed, Stream::kSplit));
    std::set<std::uint64_t> seen;
    for (std::uint64_t i = 0; i < size; ++i) seen.insert(permutation(i));
    RC_ASSERT(seen.size() == size && *seen.rbegin() == size - 1);
  }));
}

TEST(Share, PartsCoverTheWholeInOrder) {
  EXPECT_TRUE(rc::check([] {
    const Range whole{5, 5 + *rc::gen::inRange<std::size_t>(0, 300)};
    const auto parts = *rc::gen::inRange<std::size_t>(1, 20);
    const auto grain = *rc::gen::inRange<std::size_t>(1, 20);
    std::size_t next = whole.begin;
    for (std::size_t i = 0; i < parts; ++i) {
      const Range part = share(whole, i, parts, grain);
      RC_ASSERT(part.begin == next && part.size() < whole.size() / parts + 2 * grain);
      next = part.end;
    }
    RC_ASSERT(next == whole.end);
  }));
}

TEST(KeyIndex, NumbersKeysInTheOrderFirstSeen) {
  KeyIndex index;
  for (std::uint32_t i = 0; i < 3000; ++i) ASSERT_EQ(index.insert(mix(i % 1000)), i % 1000);
  EXPECT_EQ(index.find(mix(1000)), KeyIndex::kAbsent);
}

TEST(Buffer, KeepsItsContentsAsItGrowsIntoHugePages) {
  Buffer<std::uint32_t> buffer;
  std::vector<std::uint32_t> expected(3'000'000);
  std::iota(expected.begin(), expected.end(), 0);
  for (std::size_t at = 0; at < expected.size(); at += 1000) buffer.append({expected.data() + at, 1000});
  EXPECT_TRUE(as_vector(buffer) == expected);
}

TEST(Arena, RefusesMoreThanItHas) {
  Arena arena;
  EXPECT_THROW(arena.allocate(std::size_t{1} << 60U), std::bad_alloc);
  EXPECT_EQ(arena.make_array<int>(10)[9], 0);
}

TEST(CpuQuota, TheTightestOfTheAncestorsCounts) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root / ""), std::nullopt);
  root.write("sys/fs/cgroup/a/cpu.max", "200000 100000\n");
  EXPECT_EQ(cgroup_cores(root / ""), 2);
  root.write("sys/fs/cgroup/a/b/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cores(root / ""), 1);
}

TEST(CpuQuota, VersionOneIsRead) {
  const Scratch root;
  root.write("proc/self/cgroup", "4:cpuset:/\n3:cpu,cpuacct:/docker/x\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cores(root / ""), 3);
}

/// A pipeline stage whose early items take longest, so that they finish out of order.
class SlowStage final : public PipelineStage {
 public:
  SlowStage(int& next, std::vector<int>& delivered, int first_bad)
      : next_(next), delivered_(delivered), first_bad_(first_bad) {}
  bool take() override { return (item_ = next_++) < 8; }
  void process() override {
    std::this_thread::sleep_for(std::chrono::milliseconds(8 - item_));
    if (item_ >= first_bad_) throw InputError(std::to_string(item_));
  }
  void deliver() override { delivered_.push_back(item_); }

 private:
  int& next_;
  std::vector<int>& delivered_;
  int first_bad_;
  int item_ = 0;
};

TEST(Pipeline, DeliversInOrderAndThrowsTheEarliestError) {
  int next = 0;
  std::vector<int> delivered;
  EXPECT_EQ(message_of([&] { run_pipeline(4, [&] { return std::make_unique<SlowStage>(next, delivered, 5); }); }), "5");
  EXPECT_THAT(delivered, ElementsAre(0, 1, 2, 3, 4));
}

TEST(StagedPath, ChangesNothingUntilItIsCommitted) {
  const Scratch scratch;
  const std::string target = scratch.write("folder/old", "1");
  for (const bool commit : {false, true}) {
    {
      StagedPath staged(scratch / "folder");
      make_folder(staged.path(), "folder");
      write_file(staged.path() / "new", "2");
      if (commit) staged.commit();
    }
    EXPECT_EQ(fs::exists(target), !commit);
    EXPECT_EQ(fs::exists(scratch / "folder/new"), commit);
    EXPECT_EQ(std::distance(fs::directory_iterator(scratch / ""), {}), 1);
  }
}

}  // namespace
}  // namespace shoal
