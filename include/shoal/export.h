#pragma once

/// Marks what the library exports. All that carries it is public and stays compatible across releases.
#define SHOAL_API __attribute__((visibility("default")))
