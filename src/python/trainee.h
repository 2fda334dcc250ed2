#pragma once

#include "python/bindings.h"
#include "shoal/error.h"
#include "train/trainee.h"

namespace shoal::python {

/// Runs Python code on a lane's thread. Its exception becomes the worker's error.
template <typename Call>
auto in_worker(const Call& call) {
  // The thread keeps one Python state for good, so that thread-local values last from step to step.
  [[maybe_unused]] thread_local const bool attached = (PyGILState_Ensure(), PyEval_SaveThread() != nullptr);
  const nb::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    throw Error(nb::str(error.type().attr("__name__")).c_str());
  }
}

inline Array<float> copy_matrix(kernels::ConstMatrix values) {
  return copy_array(values.data, {values.rows, values.columns});
}

/// Borrows a `ModuleTrainee` of shoal.torch._trainee, and touches it only with the GIL.
std::unique_ptr<Trainee> adapt_trainee(nb::handle trainee, const ModuleInputs& inputs);

}  // namespace shoal::python
