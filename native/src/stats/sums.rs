//! Sums of samples, and Welch's test on them.

/// The count, sum and sum of squares of one group. Packed, since there are many millions of them.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Sums {
    pub count: u32,
    pub sum: u64,
    pub squares: u64,
}

impl Sums {
    #[inline(always)]
    pub fn add(&mut self, count: u32, (sum, squares): (impl Into<u64>, impl Into<u64>)) {
        self.count += count;
        self.sum += sum.into();
        self.squares += squares.into();
    }
}

/// The same for products of centred samples, which are signed and larger.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct Moments {
    pub count: u32,
    pub sum: i64,
    pub squares: u128,
}

impl From<Sums> for Moments {
    fn from(sums: Sums) -> Self {
        Moments { count: sums.count, sum: sums.sum as i64, squares: sums.squares.into() }
    }
}

impl std::ops::Add for Moments {
    type Output = Moments;

    #[inline(always)]
    fn add(self, other: Moments) -> Moments {
        Moments {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
        }
    }
}

impl Moments {
    pub fn mean(self) -> f64 {
        self.sum as f64 / f64::from(self.count)
    }

    /// The count times the sum of squared deviations, exactly.
    fn spread(self) -> u128 {
        u128::from(self.count) * self.squares - u128::from(self.sum.unsigned_abs()).pow(2)
    }

    pub fn varies(self) -> bool {
        self.spread() != 0
    }

    #[inline(always)]
    fn rough_spread(self) -> f64 {
        let spread = self.spread();
        i64::try_from(spread).map_or_else(|_| large(spread), |small| small as f64)
    }

    /// The variance of the mean.
    #[inline(always)]
    fn uncertainty(self) -> f64 {
        let count = f64::from(self.count);
        self.rough_spread() / (count * count * (count - 1.0))
    }
}

/// It takes a slow routine, which the compiler would otherwise call in any case.
#[cold]
#[inline(never)]
fn large(number: u128) -> f64 {
    number as f64
}

/// Gives what nearly every statistic is only asked for, without a division. Most have the counts of the last.
#[derive(Default)]
pub struct Gauge {
    counts: [u32; 2],
    /// Of each group: what turns its sum into the mean, and its spread into the variance of that.
    factors: [(f64, f64); 2],
}

impl Gauge {
    /// The square of the difference of the means, and its variance. Both groups need two samples.
    #[inline(always)]
    pub fn read(&mut self, moments: [Moments; 2]) -> (f64, f64) {
        let counts = [moments[0].count, moments[1].count];
        if counts != self.counts {
            self.counts = counts;
            self.factors = counts.map(f64::from).map(|n| (1.0 / n, 1.0 / (n * n * (n - 1.0))));
        }
        let mean = |group: usize| moments[group].sum as f64 * self.factors[group].0;
        let variance = |group: usize| moments[group].rough_spread() * self.factors[group].1;
        ((mean(0) - mean(1)).powi(2), variance(0) + variance(1))
    }

    /// Whether |t| is below the bound, as far as rounding can tell.
    #[inline(always)]
    pub fn is_below(&mut self, moments: [Moments; 2], bound: f64) -> bool {
        match self.read(moments) {
            // Many probes are the same constant in both groups.
            (0.0, 0.0) => bound > 0.0,
            (_, 0.0) => Comparison::of(moments).t.abs() < bound,
            (square, variance) => square < bound * bound * variance,
        }
    }
}

pub struct Comparison {
    pub t: f64,
    pub standard_error: f64,
    freedom: f64,
}

impl Comparison {
    /// Both groups need two samples.
    #[inline(always)]
    pub fn of([first, second]: [Moments; 2]) -> Self {
        let counts = [f64::from(first.count), f64::from(second.count)];
        let mut parts = [first.uncertainty(), second.uncertainty()];
        let standard_error = (parts[0] + parts[1]).sqrt();
        if standard_error == 0.0 {
            // Two different constants are a leak. Judge them as if one sample of each group were off by one.
            parts = counts.map(|count| 1.0 / (count * count));
        }
        let total = parts[0] + parts[1];
        let freedom =
            total * total / (parts[0].powi(2) / (counts[0] - 1.0) + parts[1].powi(2) / (counts[1] - 1.0));
        Comparison { t: (first.mean() - second.mean()) / total.sqrt(), standard_error, freedom }
    }

    /// Whether |z| is above the bound.
    #[inline(always)]
    pub fn is_beyond(&self, bound: f64) -> bool {
        // As ln(1 + x) >= x / (1 + x), most strong hits need no logarithm.
        let (square, freedom) = (self.t * self.t, self.freedom);
        freedom > 14.0 && square * freedom > 1.1 * bound * bound * (square + freedom)
            || self.z().abs() > bound
    }

    /// The normal deviate with the same tail as t (Wallace, 1959), so that few samples raise no false alarm.
    pub fn z(&self) -> f64 {
        let shrink = (8.0 * self.freedom + 1.0) / (8.0 * self.freedom + 3.0);
        (shrink * (self.freedom * (self.t * self.t / self.freedom).ln_1p()).sqrt()).copysign(self.t)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moments(samples: &[i64]) -> Moments {
        let squares = samples.iter().map(|sample| (sample * sample) as u128).sum();
        Moments { count: samples.len() as u32, sum: samples.iter().sum(), squares }
    }

    #[test]
    fn t_follows_the_formula() {
        // Means 2 and 6, variances 1 and 4.
        let comparison = Comparison::of([moments(&[1, 2, 3]), moments(&[4, 6, 8])]);
        assert_eq!(Gauge::default().read([moments(&[1, 3]), moments(&[4, 8])]), (16.0, 5.0));
        assert!((comparison.t + 4.0 / (5.0f64 / 3.0).sqrt()).abs() < 1e-12);
    }

    #[test]
    fn different_constants_are_a_finite_leak_and_equal_ones_are_none() {
        let leak = Comparison::of([moments(&[3; 128]), moments(&[4; 128])]);
        assert!(leak.t.is_finite() && leak.z() < -10.0);
        assert_eq!(Comparison::of([moments(&[3; 128]), moments(&[3; 128])]).t, 0.0);
    }

    #[test]
    fn z_matches_the_table_of_students_distribution() {
        // The one-sided 0.0005 point is 3.646 with 30 degrees of freedom, and 3.291 for the normal distribution.
        assert!((Comparison { t: 3.646, standard_error: 1.0, freedom: 30.0 }.z() - 3.291).abs() < 0.005);
    }
}
