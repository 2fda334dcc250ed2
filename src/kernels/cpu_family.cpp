#include "kernels/cpu_family.h"

#ifdef __x86_64__
#include <cpuid.h>

#include <dnnl.hpp>
#endif

namespace shoal::kernels {
namespace {

// docs/concepts/cpus.md says on which CPU each figure was measured.
constexpr CpuFamily kAvx2{.name = "AVX2", .most_fp32_density = 0.62, .most_dedup_work = 0.84};
constexpr CpuFamily kZen4{.name = "Zen 4",
                          .most_fp32_density = 0.62,
                          .most_bf16_density = 0.5,
                          .most_dedup_work = 0.84,
                          .is_bf16_faster = true};
constexpr CpuFamily kZen5{.name = "Zen 5",
                          .most_fp32_density = 0.71,
                          .most_bf16_density = 0.55,
                          .most_dedup_work = 0.85,
                          .panel_bytes = 36 << 10,
                          .is_bf16_faster = true};
constexpr CpuFamily kXeon{.name = "Xeon", .most_fp32_density = 0.47, .most_dedup_work = 0.7};
constexpr CpuFamily kXeonWithAmx{.name = "Xeon with AMX",
                                 .most_fp32_density = 0.67,
                                 .most_dedup_work = 0.76,
                                 .panel_bytes = 36 << 10,
                                 .is_bf16_faster = true};

CpuFamily family_of(const CpuIdentity& cpu) {
  constexpr unsigned kFamilyOfZen1And2 = 0x17;
  constexpr unsigned kFamilyOfZen3And4 = 0x19;
  constexpr unsigned kFamilyOfZen5 = 0x1A;
  constexpr unsigned kIntelFamily = 6;
  if (cpu.vendor == CpuIdentity::Vendor::kAmd && cpu.family >= kFamilyOfZen1And2 && cpu.family <= kFamilyOfZen5) {
    if (cpu.has_avx512) return cpu.family == kFamilyOfZen3And4 ? kZen4 : kZen5;
    if (cpu.has_avx2) return kAvx2;
  }
  if (cpu.vendor == CpuIdentity::Vendor::kIntel && cpu.family == kIntelFamily) {
    if (cpu.has_avx512) return cpu.has_amx ? kXeonWithAmx : kXeon;
    if (cpu.has_avx2) return kAvx2;
  }
  return {.is_bf16_faster = cpu.has_amx};
}

CpuIdentity identify() {
  CpuIdentity cpu;
#ifdef __x86_64__
  // oneDNN also asks Linux to let this process use AMX, and reports AMX only if it may.
  const auto usable = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  // Each of oneDNN's instruction sets holds the bits of those that it extends.
  const auto has = [&](dnnl::cpu_isa set) { return (~usable & static_cast<unsigned>(set)) == 0; };
  cpu.has_avx2 = has(dnnl::cpu_isa::avx2);
  cpu.has_avx512 = has(dnnl::cpu_isa::avx512_core);
  cpu.has_int8 = has(dnnl::cpu_isa::avx512_core_vnni);
  cpu.has_bf16 = has(dnnl::cpu_isa::avx512_core_bf16);
  cpu.has_vbmi2 = cpu.has_avx512 && __builtin_cpu_supports("avx512vbmi2");
  cpu.has_amx = has(dnnl::cpu_isa::avx512_core_amx);
  if (__builtin_cpu_is("amd")) cpu.vendor = CpuIdentity::Vendor::kAmd;
  if (__builtin_cpu_is("intel")) cpu.vendor = CpuIdentity::Vendor::kIntel;
  unsigned signature = 0;
  unsigned ignored = 0;
  __get_cpuid(1, &signature, &ignored, &ignored, &ignored);
  cpu.family = (signature >> 8U & 0xFU) + (signature >> 20U & 0xFFU);
#endif
  return cpu;
}

}  // namespace

Cpu::Cpu(const CpuIdentity& own) : identity(own), family(family_of(own)) {
  // A virtual machine may hide instructions that its family has.
  family.is_bf16_faster &= identity.has_bf16;
  if (!identity.has_vbmi2) family.most_bf16_density = 0;
}

const Cpu& this_cpu() {
  static const Cpu cpu(identify());
  return cpu;
}

}  // namespace shoal::kernels
