"""The implementation of `nearkin.plot`: plots and the HTML report."""
