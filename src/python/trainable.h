#pragma once

#include "cluster/interpreter_state.h"
#include "python/bindings.h"
#include "shoal/error.h"
#include "train/trainable.h"

namespace shoal::python {

/// Gives a native thread one Python thread state for as long as it exists, so that Python's thread-local values last
/// from step to step.
class ThreadStateGuard {
 public:
  ThreadStateGuard() : gil_(PyGILState_Ensure()), state_(PyEval_SaveThread()) {}
  ThreadStateGuard(const ThreadStateGuard&) = delete;
  ThreadStateGuard& operator=(const ThreadStateGuard&) = delete;

  ~ThreadStateGuard() {
    PyEval_RestoreThread(state_);
    PyGILState_Release(gil_);
  }

 private:
  PyGILState_STATE gil_;
  PyThreadState* state_;
};

/// Runs Python code on a replica's thread. An exception from it becomes the worker's error.
template <typename Call>
auto in_worker(const Call& call) {
  if (!interpreter_state) interpreter_state = std::make_shared<ThreadStateGuard>();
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

/// Wraps a `ModuleTrainable` of shoal.torch, which it borrows and touches only with the GIL.
std::unique_ptr<Trainable> adapt_trainable(nb::handle trainable, const ModuleInputs& inputs);

}  // namespace shoal::python
