#include "cluster/failure.h"

#include <fmt/format.h>

#include "base/memory.h"
#include "base/messages.h"
#include "comm/lost.h"

namespace shoal {

Failure Failure::of(const std::exception_ptr& error, int own) {
  const auto from_here = [&](Kind which, const Message& what) {
    return Failure{which, own, format_message("{}: {}", Message::rank(own), what)};
  };
  try {
    std::rethrow_exception(error);
  } catch (const WorkerLost& lost) {
    return {Kind::kLost, lost.rank(), lost.message(), lost.step()};
  } catch (const ScaleUpRequested&) {
    return {Kind::kScaleUp};
  } catch (const Interrupted& interrupted) {
    return from_here(Kind::kInterrupted, interrupted.message());
  } catch (const WorkerError& worker) {
    return {Kind::kWorker, worker.rank(), worker.message()};
  } catch (const InputError& input) {
    return from_here(Kind::kInput, input.message());
  } catch (const DivergedError& diverged) {
    return {Kind::kDiverged, own, diverged.message()};
  } catch (const Error& other) {
    return from_here(Kind::kWorker, other.message());
  } catch (const std::bad_alloc&) {
    return from_here(Kind::kWorker, out_of_memory());
  } catch (const std::exception& other) {
    return from_here(Kind::kWorker, other.what());
  }
}

void Failure::raise() const {
  if (kind == Kind::kInput) throw InputError(text);
  if (kind == Kind::kDiverged) throw DivergedError(text);
  if (kind == Kind::kInterrupted) throw Interrupted(text);
  if (kind == Kind::kLost) throw WorkerLost(rank, text, step);
  if (kind == Kind::kScaleUp) throw ScaleUpRequested();
  throw WorkerError(rank, text);
}

void Failure::write(Writer& message) const { message.put(kind).put(rank).put_message(text).put(step); }

Failure Failure::read(Reader& message) {
  return {message.get<Kind>(), message.get<int>(), message.message(), message.get<std::optional<std::uint64_t>>()};
}

}  // namespace shoal
