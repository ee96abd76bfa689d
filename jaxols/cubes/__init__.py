"""xarray datasets as the tables of a fit along one dimension. xarray is imported only once its objects arrive."""
