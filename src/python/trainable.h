#pragma once

#include "python/bindings.h"
#include "shoal/error.h"
#include "train/trainable.h"

namespace shoal::python {

/// Gives a thread one Python state until it ends, so that thread-local values last from step to step.
class Attachment {
 public:
  Attachment() : gil_(PyGILState_Ensure()), state_(PyEval_SaveThread()) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;

  ~Attachment() {
    PyEval_RestoreThread(state_);
    PyGILState_Release(gil_);
  }

  static void make_once() { thread_local const Attachment own; }

 private:
  PyGILState_STATE gil_;
  PyThreadState* state_;
};

/// Runs Python code on a replica's thread. Its exception becomes the worker's error.
template <typename Call>
auto in_worker(const Call& call) {
  Attachment::make_once();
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

/// Borrows a `ModuleTrainable` of shoal.torch._engine.trainable, and touches it only with the GIL.
std::unique_ptr<Trainable> adapt_trainable(nb::handle trainable, const ModuleInputs& inputs);

}  // namespace shoal::python
