// tilewright-worker DEVICE [TOOLKIT...]: runs the tuner's candidates on that CUDA device, or for -1 on the CPU.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "driver/tuning/worker.h"

int main(int count, char** arguments) {
  if (count < 2) {
    std::fputs("Only Tilewright's tuner starts this program.\n", stderr);
    return EXIT_FAILURE;
  }
  // An endless kernel must not outlive the tuner, and a candidate that crashes needs no core file.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);

  tw::driver::Site site{.cuda_toolkits = {arguments + 2, arguments + count}};
  if (const int device = std::stoi(arguments[1]); device >= 0) site.cuda_device = device;
  tw::driver::serve(STDIN_FILENO, site);
}
