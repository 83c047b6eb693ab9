#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "data/tensor.hpp"
#include "util/status_code.hpp"

// What the examples share. A check that fails ends the program with status 1.

using namespace tilewright::jit;

void expect(bool holds, const std::string& claim);
void expect_success(StatusCode status);
void expect_values(const Tensor<float>& actual, const std::vector<float>& expected);
void expect_product(const Tensor<float>& output, const Tensor<float>& input, const Tensor<float>& weight);

/// Values from -1 to 1, which differ at each call.
Tensor<float> random_matrix(std::size_t rows, std::size_t columns);
std::vector<float> to_host(const Tensor<float>& tensor);
