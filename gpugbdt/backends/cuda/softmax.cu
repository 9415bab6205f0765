// `log_sum_exp` in one launch, whatever the number of classes. A thread takes a row.

extern "C" __global__ void log_sum_exp(Strided<const double> score, i64 n_outputs, i64 n_rows, double* result) {
  FOR_EACH(row, n_rows) {
    double top = score(0, row), total = 0.0;
    for (i64 k = 1; k < n_outputs; k++) top = fmax(top, score(k, row));  // a NaN shows in the total
    for (i64 k = 0; k < n_outputs; k++) total = formulas::add_exp(total, score(k, row), top);
    result[row] = formulas::add_log(top, total);
  }
}
