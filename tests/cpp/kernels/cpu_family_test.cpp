#include "kernels/cpu_family.h"

#include <fstream>
#include <string>

#include "support/helpers.h"

namespace shoal::kernels {
namespace {

using Vendor = CpuIdentity::Vendor;

/// Returns a CPU with the first `sets` of AVX2, AVX-512, int8, VBMI2, bf16 and AMX.
Cpu cpu_with(Vendor vendor, unsigned family, int sets) {
  return Cpu({.vendor = vendor,
              .family = family,
              .has_avx2 = sets > 0,
              .has_avx512 = sets > 1,
              .has_int8 = sets > 2,
              .has_bf16 = sets > 4,
              .has_vbmi2 = sets > 3,
              .has_amx = sets > 5});
}

TEST(CpuFamily, TheIdentitySelectsTheFamily) {
  EXPECT_EQ(cpu_with(Vendor::kAmd, 25, 1).family.name, "AVX2");
  EXPECT_EQ(cpu_with(Vendor::kAmd, 25, 5).family.name, "Zen 4");
  EXPECT_EQ(cpu_with(Vendor::kAmd, 26, 5).family.name, "Zen 5");
  EXPECT_EQ(cpu_with(Vendor::kIntel, 6, 1).family.name, "AVX2");
  EXPECT_EQ(cpu_with(Vendor::kIntel, 6, 4).family.name, "Xeon");
  EXPECT_EQ(cpu_with(Vendor::kIntel, 6, 6).family.name, "Xeon with AMX");
}

TEST(CpuFamily, AnUnknownCpuLeavesFp32ToOneDnn) {
  for (const Cpu& cpu : {cpu_with(Vendor::kAmd, 27, 5), cpu_with(Vendor::kIntel, 19, 6), cpu_with(Vendor::kOther, 6, 5),
                         cpu_with(Vendor::kIntel, 6, 0)}) {
    EXPECT_EQ(cpu.family.name, "unknown");
    EXPECT_EQ(cpu.family.most_fp32_density + cpu.family.most_bf16_density + cpu.family.most_dedup_work, 0);
    EXPECT_EQ(cpu.family.is_bf16_faster, cpu.identity.has_amx);
  }
}

TEST(CpuFamily, NoChoiceNeedsInstructionsThatAreHidden) {
  const CpuFamily family = cpu_with(Vendor::kAmd, 26, 3).family;
  EXPECT_FALSE(family.is_bf16_faster);
  EXPECT_EQ(family.most_bf16_density, 0);
}

TEST(CpuFamily, ThisCpuIsTheOneThatLinuxNames) {
#ifndef __x86_64__
  GTEST_SKIP() << "only x86 CPUs have an identity";
#endif
  std::ifstream file("/proc/cpuinfo");
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const CpuIdentity& cpu = this_cpu().identity;
  EXPECT_THAT(text, testing::HasSubstr("cpu family\t: " + std::to_string(cpu.family) + "\n"));
  EXPECT_EQ(text.find("AuthenticAMD") != std::string::npos, cpu.vendor == Vendor::kAmd);
  EXPECT_EQ(text.find("GenuineIntel") != std::string::npos, cpu.vendor == Vendor::kIntel);
  EXPECT_EQ(text.find(" avx512_vnni") != std::string::npos, cpu.has_int8);
}

}  // namespace
}  // namespace shoal::kernels
