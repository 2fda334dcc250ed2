#include "model/precision.h"

#include <array>

#include "base/checks.h"
#include "base/report.h"
#include "kernels/cpu_family.h"

namespace shoal {

std::string_view name_of(Precision precision) {
  constexpr std::array kNames = {"fp32", "bf16", "tf32", "auto", "int8"};
  return kNames.at(static_cast<std::size_t>(precision));
}

Precision prediction_precision_named(std::string_view name) {
  constexpr std::array kPrecisions = {Precision::kFp32, Precision::kBf16, Precision::kInt8, Precision::kAuto};
  std::vector<std::string> names;
  names.reserve(kPrecisions.size());
  for (const Precision precision : kPrecisions) names.emplace_back(name_of(precision));
  return kPrecisions.at(require_choice("--precision", name, names));
}

Precision resolve_auto_precision(Precision precision, bool is_on_gpu) {
  if (precision != Precision::kAuto) return precision;
  return is_on_gpu || kernels::this_cpu().family.is_bf16_faster ? Precision::kBf16 : Precision::kFp32;
}

Precision precision_or_fp32(Precision precision, std::string_view activity, const Context& context) {
  if (precision != Precision::kBf16 && precision != Precision::kInt8) return precision;
  const kernels::CpuIdentity& cpu = kernels::this_cpu().identity;
  if (precision == Precision::kBf16 ? cpu.has_bf16 : cpu.has_int8) return precision;
  warn(context, fmt::format("this CPU has no {} instructions, so {} uses fp32.", name_of(precision), activity));
  return Precision::kFp32;
}

}  // namespace shoal
