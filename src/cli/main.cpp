#include "cli/commands.h"

int main(int argc, char** argv) { return shoal::cli::run(argv[0], {argv + 1, argv + argc}); }
