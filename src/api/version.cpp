#include "shoal/shoal.h"

namespace shoal {

const char* version() { return SHOAL_VERSION; }

}  // namespace shoal
